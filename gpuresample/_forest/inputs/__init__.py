"""Read X and y for a forest."""
