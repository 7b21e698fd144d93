"""Configuration, and the programs that drive the pipeline."""
