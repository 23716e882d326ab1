"""Conversion of models fitted by scikit-learn, XGBoost and LightGBM."""
