"""Identification trees (twenty questions): binary splits that tell all items apart."""
