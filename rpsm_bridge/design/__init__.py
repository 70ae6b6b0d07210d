"""Exclusions, scores, sets and weights. No module here reads outcome values."""
