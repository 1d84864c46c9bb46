"""Benchmarks on an Android device, through adb."""

PACKAGE = "org.lfsal.demo"
"""Application ID of the demo app."""
ACTIVITY = f"{PACKAGE}/.BenchmarkActivity"
"""Component name of the demo app's benchmark activity."""
