"""Histogram random forests."""
