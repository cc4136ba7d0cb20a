"""The L-BFGS that `minimize` and `LBFGS` share, and each one's loop around it."""
