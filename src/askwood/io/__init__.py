"""Reading and writing tables: file formats, cell parsing and data sources."""
