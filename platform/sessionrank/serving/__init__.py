"""Answering requests with a saved model: from a file, or over HTTP."""
