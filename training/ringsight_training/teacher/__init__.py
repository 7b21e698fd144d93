"""Labels footage with SAM, from boxes that are given or found, and from a segmenter."""
