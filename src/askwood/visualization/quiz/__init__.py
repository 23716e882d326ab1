"""The page that asks a model's questions and shows its prediction."""
