"""Sinks, which take results to their destinations."""
