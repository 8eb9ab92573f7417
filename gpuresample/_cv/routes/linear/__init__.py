"""The routes of linear models."""
