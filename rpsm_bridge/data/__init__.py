"""From the user's tables to checked arrays."""
