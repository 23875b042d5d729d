"""Search logs: their formats, their judgments and their split."""
