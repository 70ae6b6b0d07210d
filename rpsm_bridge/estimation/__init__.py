"""Effect estimates and their uncertainty."""
