"""Frames, and the cameras and files that they come from."""
