"""Effects of a treatment that reaches the outcome along a path."""
