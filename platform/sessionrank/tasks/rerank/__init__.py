"""The `rerank` task: ordering lists whose features the user brings, or that come from ratings."""
