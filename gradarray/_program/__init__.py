"""A program as data: array code, recorded once as a flat list of named operations."""
