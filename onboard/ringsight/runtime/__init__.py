"""Pixel sampling and inference engines, on the CPU and on CUDA."""
