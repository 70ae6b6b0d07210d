"""Optimal matching. This package reduces the problem without loss, and optmatch solves it."""
