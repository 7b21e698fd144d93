"""What an open viewer costs the service: its rate in overload, with and without previews."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zmq

from ringsight.bundled import CLIP, DETECTOR, LENS, SEGMENTER
from tests.support.flying import flying

ROUNDS, SECONDS = 8, 4
# Large enough that neither network keeps up, so that any other work lowers their rates.
SIZES = {"detector": "3072x640", "segmenter": "2048x512"}


def main() -> None:
    with (
        TemporaryDirectory() as scratch,
        flying(
            Path(scratch),
            cameras__a={"source": CLIP, "lens": LENS, "mount": "down"},
            detector={"model": DETECTOR, "input_size": SIZES["detector"]},
            segmenter={"model": SEGMENTER, "input_size": SIZES["segmenter"]},
        ) as flight,
        zmq.Context() as context,
    ):
        flight.wait("segments/a", "ok", count=10, timeout_s=60)
        rates: dict[bool, list] = {False: [], True: []}
        pictures = 0
        for viewed in [False, True, True, False] * (ROUNDS // 2):
            with context.socket(zmq.SUB) as viewer:
                if viewed:  # the viewer's subscriptions, without its own work
                    viewer.subscribe(b"")
                    viewer.subscribe(b"preview/")
                    viewer.connect(flight.endpoint)
                began_ns = time.monotonic_ns()
                time.sleep(SECONDS)
                times = (
                    [r.at_ns for r in flight.of(t, "ok", began_ns)] for t in ("a", "segments/a")
                )
                rates[viewed].append([1e9 / np.diff(one).mean() for one in times])
                while viewer.poll(0):
                    pictures += viewer.recv().startswith(b"preview/")
        camera_hz = flight.camera_health("a").rate_hz
    alone, viewed = np.mean(rates[False], axis=0), np.mean(rates[True], axis=0)
    print(f"camera {camera_hz:.1f} a second, previews {pictures / (ROUNDS * SECONDS):.1f} a second")
    for name, before, after in zip(SIZES, alone, viewed, strict=True):
        print(
            f"{name}: {before:.2f} a second alone, {after:.2f} viewed ({after / before - 1:+.1%})"
        )


if __name__ == "__main__":
    main()
