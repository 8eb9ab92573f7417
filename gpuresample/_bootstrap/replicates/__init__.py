"""Compute the replicates, their standard errors and the jackknife."""
