"""Quality, coverage and speed. Each module is a command; see docs/benchmarks.md."""
