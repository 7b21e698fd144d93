"""Which directions go where in a network's input."""
