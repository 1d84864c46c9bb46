"""Latency, memory and complexity measurements on the local machine."""
