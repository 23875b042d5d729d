"""Re-ranking lists of feature vectors."""
