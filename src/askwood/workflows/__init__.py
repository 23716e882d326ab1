"""Whole jobs, from a table to finished files."""
