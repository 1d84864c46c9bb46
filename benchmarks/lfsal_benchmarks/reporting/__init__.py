"""Benchmark results as text tables, JSON and HTML."""
