"""What a study calls for, resolved without reading data."""
