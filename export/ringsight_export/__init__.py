"""Checkpoint to ONNX to engine, each step checked against the one before."""
