"""Flights as MCAP files."""
