"""Statistics that are functions of sums over the rows."""
