"""Text, diagrams, plots and web pages that present a model."""
