"""One module for each screen. The server discovers the `SCREEN` that each one defines."""
