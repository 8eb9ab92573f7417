"""Run a user's function as the sums and quantiles that it is made of."""
