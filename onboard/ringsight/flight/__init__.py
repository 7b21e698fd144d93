"""The live service: cameras, workers, health, and its life under a service manager."""
