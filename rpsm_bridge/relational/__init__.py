"""Schemas, paths and ground graphs. Nothing here sees data."""
