"""File readers, which turn bytes into a `RawTable` of named columns."""
