"""A small expression language. It is parsed and interpreted here, and never runs as code."""
