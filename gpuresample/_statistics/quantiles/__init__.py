"""Statistics of sorted values."""
