"""The live service: camera threads, workers, health, and the `check` and `bench` trials."""
