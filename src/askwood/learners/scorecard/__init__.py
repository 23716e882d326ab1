"""Shortening an additive model to a table of integer points."""
