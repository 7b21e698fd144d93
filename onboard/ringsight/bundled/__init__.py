"""A simulated flight, and two small models that know only the simulator. See `make bundle`."""

from pathlib import Path

FOLDER = Path(__file__).parent
CLIP = FOLDER / "clip.mp4"
LENS = FOLDER / "lens.yaml"
TELEMETRY = FOLDER / "flight.tlog"
TRUTH = FOLDER / "truth.zip"
DETECTOR = FOLDER / "detector.onnx"
SEGMENTER = FOLDER / "segmenter.onnx"
CONFIG = FOLDER / "demo.toml"  # names the clip, the lens and the models
CAMERA = "belly"
