"""A subscriber that shows what it gets in a browser."""
