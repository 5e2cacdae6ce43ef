"""What `run` returns, and results as files: one at a time or in batches."""
