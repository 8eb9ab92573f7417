"""Hand a fitted forest to other libraries."""
