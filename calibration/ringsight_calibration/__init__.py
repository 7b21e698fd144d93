"""From pictures of a board to a lens file, with a report."""
