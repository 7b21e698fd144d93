"""Lenses, rotations and mask outlines. This package needs only numpy, and reads no files."""
