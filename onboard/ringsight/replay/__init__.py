"""Footage through the flight pipeline, and recorded messages onto the wire again."""
