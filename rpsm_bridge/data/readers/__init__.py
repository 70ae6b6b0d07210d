"""One reader per kind of source. Each returns a `Table`."""
