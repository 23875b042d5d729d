"""Model folders, and the three ways to use one: in Python, in batch and over HTTP."""
