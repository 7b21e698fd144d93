"""The demo: the service on the bundled flight, a subscriber, and how well they did."""
