"""How the cost grows with cameras, with the source's size, and with a video's length."""

import subprocess
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import psutil

from benchmarks.data import CLIPS, WEIGHTS, data_folder
from benchmarks.fresh_clips import write_clip
from benchmarks.running import timed
from ringsight import Client
from ringsight.capture.footage import open_footage
from ringsight.config import CameraConfig, DetectorConfig, build_setup
from ringsight.runtime.model import cached_export
from tests.support.processes import command, free_endpoint
from tests.support.scenes import pipeline_for

RING = CLIPS["street_ring"]
RATE_HZ, SECONDS = 5, 6


def service_cost(cameras: int, model: Path, video: Path, lens: Path, scratch: Path) -> float:
    """CPU milliseconds for one result from every camera, decoding included."""
    endpoint, names = free_endpoint(), [f"c{number}" for number in range(cameras)]
    (config := scratch / "cameras.toml").write_text(
        "".join(
            f'[cameras.{n}]\nsource = "{video}"\nlens = "{lens}"\nmount = "down"\n' for n in names
        )
        + f'[detector]\nmodel = "{model}"\ninput_size = "1408x288"\nmax_rate_hz = {RATE_HZ}\n'
        + f'[publish]\nendpoint = "{endpoint}"\n'
    )
    with subprocess.Popen(command("run", config), stderr=subprocess.DEVNULL) as service:
        try:
            with Client(endpoint, max_age_s=5) as eyes:
                time.sleep(3)
                marks = []
                for wait_s in (SECONDS, 0):
                    results = sum(eyes.latest(name, timeout_s=10).sequence for name in names)
                    marks.append((sum(psutil.Process(service.pid).cpu_times()[:2]), results))
                    time.sleep(wait_s)
        finally:
            service.terminate()
    cpu_s, results = np.diff(marks, axis=0)[0]
    return 1e3 * cpu_s / results * cameras


def main() -> None:
    data = data_folder()
    model, video, lens = (
        cached_export(data / WEIGHTS),
        data / f"clips/{RING.name}.mp4",
        data / "clips" / RING.lens,
    )
    pictures = [frame.to_bgr() for frame in open_footage(video)]
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        costs = [[service_cost(n, model, video, lens, scratch) for n in (1, 4)] for _ in range(5)]
        one, four = np.median(costs, axis=0)
        print("Four cameras over one, by round:", *(f"{b / a:.2f}" for a, b in costs))
        print(
            f"One camera: {one:.0f} CPU ms a result. Four: {four:.0f}, {four / one:.2f} times that"
        )

        for scale in (1, 3840 / max(pictures[0].shape)):
            enlarged = (cv2.resize(picture, None, fx=scale, fy=scale) for picture in pictures[:30])
            frames = list(open_footage(write_clip(scratch / "sized.mp4", enlarged)))
            setup = build_setup(CameraConfig(lens=lens, mount="down"))
            pipeline = pipeline_for(
                DetectorConfig(model=model, input_size=RING.size), setup, frames[0]
            )
            laps = []
            for number, frame in enumerate(frames):
                pipeline.process(frame, number)
                laps.append(
                    (sum(pipeline.watch.laps_ns.values()), pipeline.watch.laps_ns["unfold"])
                )
            total, unfold = np.median(laps, axis=0) / 1e6
            print(
                "A source of {}x{}:".format(*frames[0].size_px),
                f"{total:.1f} ms, {unfold:.1f} to unfold",
            )

        for count in (len(pictures), 10 * len(pictures)):
            clip = write_clip(scratch / "long.mp4", islice(cycle(pictures), count))
            camera = "--lens", lens, "--mount", "down", "--input-size", "1408x288"
            outputs = "--jsonl", scratch / "a.jsonl", "--video", scratch / "a.mp4"
            seconds, peak_mb = timed("replay", clip, "--detector", model, *camera, *outputs)
            print(
                f"A replay of {count} frames, to lines and video: {seconds:.1f} s, {peak_mb:.0f} MB"
            )


if __name__ == "__main__":
    main()
