"""The messages, and both ends of the ZeroMQ link."""
