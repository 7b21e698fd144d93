"""Scenes with exact ground truth, seen through any lens."""
