"""Regression on continuous targets."""
