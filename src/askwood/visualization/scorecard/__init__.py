"""A scorecard as a printable page, as text and as a frame."""
