"""Greedy decision trees (CART) and random forests, which share one tree builder."""
