"""Rules, importances and SHAP values."""
