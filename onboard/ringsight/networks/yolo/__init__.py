"""Ultralytics' YOLO detectors."""
