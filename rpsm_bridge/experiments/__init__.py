"""Simulated worlds, the paper's experiments, and the check against plain R."""
