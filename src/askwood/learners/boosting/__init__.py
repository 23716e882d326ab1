"""Histogram-based gradient boosting. `fit.py` is the entry point; `state.py` lists the stages."""
