"""Next-item models. Items are numbers from 0; a model never sees a raw id."""
