"""Simulates scenes through any lens, with exact ground truth."""
