"""Cell parsing: inferring the type of each column and converting its values."""
