"""Trees that are edited one split at a time."""
