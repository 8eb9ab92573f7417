"""Turn held-out predictions into scores, and those into a table of results."""
