"""Accuracy, latency and memory benchmarks, and their reports."""
