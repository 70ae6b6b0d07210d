"""Drafting a study file from existing tables."""
