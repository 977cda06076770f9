"""The servers that the benchmark starts."""
