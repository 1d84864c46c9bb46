"""Datasets whose masks are polygons or run-length encodings in COCO JSON files."""
