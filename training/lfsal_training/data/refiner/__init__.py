"""Training data of the matte refiner: estimated alphas, boundary crops and composites."""
