"""Runs models: their files, engines, samplers and runners, on the CPU and on CUDA."""
