"""Scores that the two papers publish, and identification of the test sets that they use."""
