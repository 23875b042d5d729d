"""The one training loop, and its launch through Ray Train."""
