"""Element-wise code of every kind, in terms of a parameter `p` and a gradient `g`."""

# `s` is the step count, which the torch backend holds as one number for each tensor.
FORMULAS = [
    "1 - g",
    "s - g",
    "g - s",
    "2 / g + s / g + g / s",
    "g**2 + abs(g) ** 0.5 + abs(g) ** s",
    "2**g + s**g + abs(p) ** g",
    "-g + (+p)",
    "xp.sign(g) + xp.sign(0 * g)",
    "xp.sign(xp.sqrt(g)) * xp.sign(s)",
    "xp.where(g > 0, g, p) + xp.where(g <= p, 1.0, p) + xp.where(0.5 < g, g, 2.0)",
    "xp.where((g >= 0) & ~(p < 0) | (g == p), g, 0.0) + xp.where(g != g, p, g)",
    "xp.where(s > 1, g, p) + xp.where(s > g, s, g)",
    "xp.where(xp.logical_and(g > 0, p > 0), g, p) + xp.where((s > 1) & (g > 0), g, p)",
    "xp.astype(g > 0, g.dtype) * p",
    "xp.maximum(g, 0.1) + xp.minimum(0.1, g) + xp.maximum(s, g) + xp.minimum(g, p)",
    "xp.maximum(xp.sqrt(g), p) + xp.minimum(p, xp.sqrt(p))",
    "xp.clip(g, -0.5, 0.5)",
    "xp.tanh(g) + xp.square(g) + xp.log1p(xp.exp(g)) + xp.round(3 * g)",
    "xp.zeros_like(g) + xp.ones_like(p) + xp.full_like(g, -3.0)",
    "xp.minimum(g, xp.inf)",
    "p",
    "g",
]
