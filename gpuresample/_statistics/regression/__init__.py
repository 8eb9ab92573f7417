"""Coefficients of linear and logistic regression."""
