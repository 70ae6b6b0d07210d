"""Values of relational variables, computed by walking the links."""
