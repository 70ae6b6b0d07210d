"""Array types, compilation, parallel tasks, progress and message formatting."""
