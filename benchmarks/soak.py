"""The service for 20 minutes, while cameras and subscribers come and go.

Usage: python -m benchmarks.soak [MINUTES]
"""

import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import CLIPS, WEIGHTS, data_folder
from ringsight import Client
from tests.support import stream_server
from tests.support.flying import flying
from tests.support.processes import command, free_port

_WARM_UP_SHARE = 0.1
_STEADY_SUBSCRIBER = """
import sys, ringsight
with ringsight.Client(sys.argv[1], max_age_s=1) as client:
    while True:
        try:
            client.next("ring", timeout_s=1)
        except ringsight.Unavailable:
            pass
"""


def usage(pid: int) -> tuple[float, int, int]:
    """MB, threads and descriptors. Libraries' pages, which come and go, could hide a leak."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").open())  # noqa: SIM115
    descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return int(status["RssAnon"].split()[0]) * 1.024e-3, int(status["Threads"]), descriptors


def started(stack: ExitStack, arguments: list) -> subprocess.Popen:
    process = stack.enter_context(subprocess.Popen(arguments, stdout=DEVNULL, stderr=DEVNULL))
    stack.callback(process.kill)
    return process


def one_round(flight, ports: dict[str, int], measure) -> None:
    """Servers and subscribers start, are frozen and thawed, and are killed."""
    with ExitStack() as stack:
        others = [stack.enter_context(stream_server.serving(*entry)) for entry in ports.items()]
        others += [started(stack, command("watch", flight.endpoint)) for _ in range(2)]
        for camera in ("rtsp", "pipeline", "udp"):
            flight.wait(camera, "ok", count=10)
            with Client(flight.endpoint, max_age_s=2) as client:
                client.latest(camera, timeout_s=10)
        for order in (signal.SIGSTOP, signal.SIGCONT):
            for process in others:
                process.send_signal(order)
            time.sleep(3)
        for camera in ("rtsp", "pipeline", "udp"):
            flight.wait(camera, "ok", count=5)
        measure()
    time.sleep(2)


def main(minutes: float) -> int:
    data, ring = data_folder(), CLIPS["street_ring"]
    ports = {"rtsp": free_port(), "udp": free_port()}
    rtsp, udp = (stream_server.url(*entry) for entry in ports.items())
    pipeline = f"rtspsrc location={rtsp} latency=0 protocols=tcp ! rtph264depay ! avdec_h264"
    with (
        TemporaryDirectory() as scratch,
        flying(
            Path(scratch),
            cameras__ring={
                "source": data / "clips/street_ring.mp4",
                "lens": data / "clips" / ring.lens,
                "mount": "down",
            },
            cameras__rtsp={"source": rtsp},
            cameras__pipeline={"source": pipeline},
            cameras__udp={"source": udp},
            cameras__absent={"source": "/dev/video-that-is-absent"},
            detector={"model": data / WEIGHTS, "input_size": "704x160", "max_rate_hz": 5},
            record={"folder": "flights", "frames": True, "file_mb": 50},
        ) as flight,
        ExitStack() as stack,
    ):
        flight.wait("ring", "ok", timeout_s=120)
        steady = started(stack, [sys.executable, "-c", _STEADY_SUBSCRIBER, flight.endpoint])
        samples, faults, began_s = [], Counter(), time.monotonic()

        def measure() -> None:
            samples.append((*usage(flight.process.pid), usage(steady.pid)[0]))
            line = "{:5.1f} min: {:.1f} MB, {} threads, {} descriptors; a subscriber {:.1f} MB"
            print(line.format((time.monotonic() - began_s) / 60, *samples[-1]), flush=True)

        while time.monotonic() - began_s < 60 * minutes:
            flight.heard.clear()
            one_round(flight, ports, measure)
            faults.update(one.status for one in flight.of("ring") if one.status != "ok")
        health = flight.wait("health").message
        flight.stop()

    settled = np.array(samples[round(_WARM_UP_SHARE * len(samples)) :])
    first, last = (np.median(part, axis=0) for part in np.array_split(settled, 4)[::3])
    print(f"{len(samples)} rounds; after the first tenth, from the first quarter to the last:")
    for index, name in enumerate(["MB", "threads", "descriptors", "a subscriber's MB"]):
        span = f"{settled[:, index].min():.1f} to {settled[:, index].max():.1f}"
        print(f"  {name}: {first[index]:.1f} -> {last[index]:.1f} (all within {span})")
    print("  reconnects:", {camera.name: camera.reconnects for camera in health.cameras})
    print(f"  recorded {health.recording.size_bytes / 1e6:.0f} MB")
    print("  faults of the steady camera:", dict(faults))
    flat = last[0] <= 1.05 * first[0] and (last[1:3] <= first[1:3]).all()
    return 0 if flat and not faults else 1


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 20))
