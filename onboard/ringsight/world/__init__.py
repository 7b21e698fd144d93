"""Detections through time and in the world: tracks, and places on the ground."""
