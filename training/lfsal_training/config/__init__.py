"""Typed configuration tables of recipes and checkpoint headers."""
