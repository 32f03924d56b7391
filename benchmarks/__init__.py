"""Measurements beside peer libraries. docs/benchmarks.md has the commands and the figures."""
