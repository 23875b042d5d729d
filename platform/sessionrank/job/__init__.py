"""Job files and run folders."""
