"""Decide which rows each tree sees."""
