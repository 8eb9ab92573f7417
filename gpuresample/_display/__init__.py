"""How results print and plot."""
