"""Grow trees from binned features."""
