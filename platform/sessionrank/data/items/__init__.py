"""The item table: reading it, and turning it into what a model reads."""
