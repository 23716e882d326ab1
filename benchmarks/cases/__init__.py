"""One module of cases for each part of askwood. Peers are imported inside each case."""
