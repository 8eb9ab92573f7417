"""Scores of predictions, which several methods use."""
