"""Cross-validation, tuning and blending."""
