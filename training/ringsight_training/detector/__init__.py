"""The detector of AirEyeSeg: YOLO instance segmentation, trained by Ultralytics."""
