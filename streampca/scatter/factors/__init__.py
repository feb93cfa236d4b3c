"""Exploratory factor analysis: extraction, rotation and the test of fit."""
