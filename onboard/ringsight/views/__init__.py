"""Which directions go where in a network's input: views, their planner and sampling tables."""
