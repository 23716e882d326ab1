"""Utilities that know nothing of trees: errors, validation, files, threads and formatting."""
