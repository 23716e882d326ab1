"""Schemas, datasets, encoding and row splitting."""
