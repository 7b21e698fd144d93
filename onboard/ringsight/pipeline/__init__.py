"""The way of one frame, from a camera's pixels to a result."""
