"""Labels images with SAM, prompted by given or detected boxes, or by a segmenter."""
