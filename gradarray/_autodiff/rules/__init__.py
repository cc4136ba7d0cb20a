"""Derivative rules, by topic.

A rule is `rule(result, *operands) -> pull`, and `pull(g)` gives the operand's gradient. The
backward pass undoes broadcasting and promotion. Any value in a rule may be traced by an outer
recording: never write to one, and in a product of several put `g` first, since not every library
gives way to a traced array on its right.
"""
