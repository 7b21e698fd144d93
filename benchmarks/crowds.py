"""What 1, 50 and 300 objects cost outside the network, and how large their messages are."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from ringsight.capture.frame import Frame
from ringsight.outputs.messages import to_message
from tests.support.color_model import RED, write_color_model
from tests.support.scenes import KALIBR, Eyes, fisheye


def crowd(count: int) -> np.ndarray:
    """Dots spread evenly over a fisheye image, as a sunflower's seeds are."""
    picture = fisheye([])
    for seed in range(count):
        place = 299.5 * (1 + 1j) + 260 * np.sqrt((seed + 0.5) / count) * np.exp(2.39996j * seed)
        cv2.circle(picture, (round(place.real), round(place.imag)), 6, RED, cv2.FILLED)
    return picture


def main() -> None:
    print("| Objects | Found | ms outside the network | Message, kB |\n|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        lens = Path(scratch, "lens.yaml")
        lens.write_text(KALIBR)
        model = write_color_model(Path(scratch, "colors.onnx"))
        eyes = Eyes(
            model, lens=lens, mount="down", detector={"input_size": "1600x256", "track": False}
        )
        eyes(crowd(1))
        for count in (1, 50, 300):
            frame, times_s = Frame((crowd(count),)), []
            for _ in range(30):
                started = time.perf_counter()
                result = eyes.pipeline.process(frame)
                sent = to_message(result).SerializeToString()
                network_s = eyes.pipeline.watch.laps_ns["network"] / 1e9
                times_s.append(time.perf_counter() - started - network_s)
            figures = f"{1e3 * np.median(times_s):.1f} | {len(sent) / 1e3:.1f}"
            print(f"| {count} | {len(result.detections)} | {figures} |")


if __name__ == "__main__":
    main()
