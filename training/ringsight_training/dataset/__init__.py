"""Data sets: read in the usual formats, split, warped, and written as COCO and YOLO."""
