"""Statistics that the user's own code computes."""
