"""Nonlinear least squares, by the method of Levenberg and Marquardt."""
