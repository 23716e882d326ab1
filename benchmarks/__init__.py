"""Benchmarks of askwood against peer libraries. Run `python -m benchmarks --help`."""
