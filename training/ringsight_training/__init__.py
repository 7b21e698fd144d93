"""Data sets, networks, training and metrics."""
