"""Lenses, rotations and outlines: numpy only, no files."""
