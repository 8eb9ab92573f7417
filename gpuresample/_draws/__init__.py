"""Random rows as a pure function of (key, stream, replicate, position)."""
