"""Optimal trees of bounded depth, by branch and bound."""
