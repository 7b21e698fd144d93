"""The demo: runs the service on the bundled flight, and measures what a subscriber receives."""
