"""The `recommend` task: from a click log to the next item."""
