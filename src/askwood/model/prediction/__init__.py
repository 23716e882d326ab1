"""Evaluation of trees on encoded matrices."""
