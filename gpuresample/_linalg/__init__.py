"""Least squares and logistic regression.

Whatever passes over the rows runs on the device. Factorising the small matrices that result, and
steering iterations, is done on the host.
"""
