"""Conversion of the model output to a mask or alpha matte at the input resolution."""
