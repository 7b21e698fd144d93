"""Each command, from start to exit, on a small input and a large one; and the client's calls."""

import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import WEIGHTS, data_folder
from benchmarks.running import timed
from ringsight import Client, Unavailable, bundled
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.publisher import Publisher
from ringsight.wire.segmented import pack_cells


def commands(data: Path, out: Path) -> dict[str, tuple]:
    weights, model, coco, few = data / WEIGHTS, out / "m.onnx", data / "coco_val50", out / "few"
    few.mkdir()
    for path in [*sorted(data.glob("aerial_cars/DJI*"))[4:8], data / "aerial_cars/aerial.names"]:
        shutil.copy(path, few)
    hall = data / "clips/hall_fisheye.mp4"
    camera = "--lens", hall.with_suffix(".camchain.yaml"), "--mount", "down"
    fisheye, detect = ("dataset", "fisheye"), ("--detector", model)
    train = "train", "detector", "--from", weights, "--epochs", 1, "--image-size", 640
    return {
        "--help": ("--help",),
        "lens": ("lens", camera[1]),
        "export, from a checkpoint": ("export", weights, "-o", model),
        "export to INT8, 45 frames": (
            "export",
            model,
            "-o",
            out / "8.onnx",
            "--precision",
            "int8",
            "--images",
            hall,
            *camera,
        ),
        "replay, one image": ("replay", min(few.glob("*.jpg")), *detect),
        "replay, 201 frames of 1280x720 to lines": (
            "replay",
            data / "clips/drone_person.mp4",
            *detect,
            "--jsonl",
            out / "a.jsonl",
        ),
        "replay, the same to video": (
            "replay",
            data / "clips/drone_person.mp4",
            *detect,
            "--video",
            out / "a.mp4",
        ),
        "replay, 90 frames of a crowd at 2400x352 to video": (
            "replay",
            hall,
            *camera,
            *detect,
            "--video",
            out / "a.mp4",
        ),
        "calibrate, 9 views": (
            "calibrate",
            data / "boards/pal_ring",
            "--board",
            "10x7",
            "-o",
            out / "a.yaml",
        ),
        "calibrate, 19 views": (
            "calibrate",
            data / "boards/omnidir_fisheye",
            "--board",
            "9x6",
            "-o",
            out / "b.yaml",
        ),
        "dataset fisheye, 2 images to 8": (*fisheye, few, "-o", out / "d1"),
        "dataset fisheye, 128 images to 664": (*fisheye, data / "coco128-seg", "-o", out / "d2"),
        "dataset fisheye, 452 images with class masks to 904": (
            *fisheye,
            data / "camvid",
            "-o",
            out / "d3",
            "--variants",
            0,
            "--size",
            640,
        ),
        "dataset label, 2 images of 1920x1080 with 42 boxes": (
            "dataset",
            "label",
            few,
            "-o",
            out / "d4",
        ),
        "dataset label, one such image without boxes": (
            "dataset",
            "label",
            min(data.glob("visdrone/images/*")),
            "-o",
            out / "d5",
        ),
        "evaluate, 50 images": ("evaluate", model, coco),
        "evaluate, 664 images of 1280x1280": ("evaluate", model, out / "d2", "--split", "all"),
        "train detector, an epoch of 1 image": (*train, out / "d4", "-o", out / "t.pt"),
        "simulate clip, 2 s": (
            "simulate",
            "clip",
            "--lens",
            bundled.LENS,
            "--seconds",
            2,
            "-o",
            out / "s",
        ),
    }


def client_calls() -> dict[str, float]:
    """Milliseconds from sending to a usable result, in one process."""
    messages = {}
    for count in (1, 300):
        seen = messages[f"latest, {count} objects"] = pb.DetectionList(camera="a")
        for _ in range(count):
            one = seen.detections.add(
                label="car", center_px=[1, 2], box_px=[0, 0, 4, 4], bearing=[1, 0, 0]
            )
            one.mask.ring_sizes[:], one.mask.points_px = [16], bytes(16 * 8)
    for width in (512, 2048):
        cells = (
            np.random.default_rng(0)
            .integers(0, 2, (width // 64, width // 16), np.uint8)
            .repeat(16, 0)
            .repeat(16, 1)
        )
        messages[f"segments, {width}x{width // 4}"] = pb.LabelMap(
            camera="a",
            rows=len(cells),
            columns=width,
            cells=pack_cells(cells),
            labels=["a", "b"],
            class_shares=[0.5, 0.5],
        )
    medians = {}
    with (
        closing(Publisher("tcp://127.0.0.1:*", replay=False)) as publisher,
        Client(publisher.endpoint) as eyes,
    ):
        for name, message in messages.items():
            is_map = isinstance(message, pb.LabelMap)
            message.header.status, times = pb.STATUS_OK, []
            while len(times) < 50:
                message.header.captured_ns = started = time.monotonic_ns()
                publisher.send("segments/a" if is_map else "detections/a", message)
                while time.monotonic_ns() - started < 1e8:
                    try:
                        result = (eyes.segments if is_map else eyes.latest)("a", timeout_s=0.1)
                    except Unavailable:  # not yet subscribed
                        break
                    if result.captured_ns == started:
                        times.append(time.monotonic_ns() - started)
                        break
            medians[name] = np.median(times) / 1e6
    return medians


def main() -> None:
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", "from ringsight import Client"], check=True)
    print(f"Python with Client imported: {time.monotonic() - started:.2f} s")
    print("Client, in ms:", ", ".join(f"{name}: {ms:.2f}" for name, ms in client_calls().items()))
    print("\n| Command | Seconds | Peak MB |\n|---|---|---|")
    with TemporaryDirectory() as scratch:
        for name, arguments in commands(data_folder(), Path(scratch)).items():
            print("| {} | {:.2f} | {:.0f} |".format(name, *timed(*arguments)), flush=True)


if __name__ == "__main__":
    main()
