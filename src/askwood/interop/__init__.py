"""Exports to other languages, and imports from other libraries."""
