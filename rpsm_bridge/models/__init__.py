"""Regression and classification models of the treatment and the outcome."""
