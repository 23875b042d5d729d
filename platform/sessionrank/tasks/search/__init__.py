"""The `search` task: re-ranking a query's results in the light of its session."""
