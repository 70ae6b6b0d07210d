"""Words, pictures and the HTML page for a result."""
