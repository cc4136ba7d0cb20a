"""Trees, parameters, sparse rows, gradients, their norms, and state by name."""
