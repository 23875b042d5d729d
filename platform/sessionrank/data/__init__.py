"""Reading logs and preparing them for training."""
