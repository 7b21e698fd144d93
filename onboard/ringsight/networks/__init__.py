"""Model families: each knows which views suit it, and how to read its outputs."""
