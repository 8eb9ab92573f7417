"""The route of nearest-neighbour models."""
