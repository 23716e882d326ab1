"""Tree diagrams as SVG and PNG."""
