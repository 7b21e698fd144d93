"""Data sets of objects: read in the usual formats, warped, and written as COCO and YOLO."""
