"""Turn session logs into a ranking service."""
