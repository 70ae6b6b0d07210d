"""Balance and sensitivity checks of a design."""
