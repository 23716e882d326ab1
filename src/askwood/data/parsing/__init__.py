"""Parsers of text values: numbers, units, dates, scales, multi-selects and rankings."""
