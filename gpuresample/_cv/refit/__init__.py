"""Fit a clone on each fold, where no exact route applies."""
