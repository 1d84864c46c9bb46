"""Comparison of methods on datasets: tables, curves and masks side by side."""
