"""One side of the speed comparison, in a process of its own: prints its figures as JSON.

Both are timed from a decoded frame to a message handed to ZeroMQ. Each imports only what it needs.
"""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np

WARM_UP_FRAMES = 5
ENDPOINT = "tcp://127.0.0.1:*"
Contender = tuple[Iterator[Any], Callable[[int, Any], int]]


def usual_script(job: SimpleNamespace) -> Contender:
    """cv2.remap, Ultralytics, and polygons as JSON."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", OPENVINO_TELEMETRY_OPTOUT="1")
    import cv2
    import ultralytics
    import zmq

    if (
        job.precision == "fp32" and not job.gpu
    ):  # OpenVINO takes BF16 by itself where the CPU has it
        import openvino

        compile_model, exact = openvino.Core.compile_model, {"INFERENCE_PRECISION_HINT": "f32"}
        openvino.Core.compile_model = lambda core, model, device_name, config: compile_model(
            core, model, device_name, config | exact
        )
    maps = job.maps and cv2.convertMaps(np.load(job.maps), None, cv2.CV_16SC2)
    yolo = ultralytics.YOLO(job.peer_model, task="segment")
    device = {"device": 0, "quantize": 16} if job.gpu else {"device": "cpu"}
    socket = zmq.Context.instance().socket(zmq.PUB)
    socket.bind(ENDPOINT)
    video = cv2.VideoCapture(job.video)

    def frames() -> Iterator[Any]:
        while (frame := video.read()[1]) is not None:
            yield frame

    def step(index: int, frame: Any) -> int:
        picture = cv2.remap(frame, *maps, cv2.INTER_LINEAR) if maps else frame
        result = yolo.predict(picture, imgsz=job.size[::-1], verbose=False, **device)[0]
        polygons = result.masks.xy if result.masks else []
        rows = zip(result.boxes.cls.tolist(), result.boxes.conf.tolist(), polygons, strict=True)
        objects = [
            {"label": result.names[c], "score": s, "polygon": p.tolist()} for c, s, p in rows
        ]
        socket.send_json({"frame": index, "detections": objects})
        return len(objects)

    return frames(), step


def ringsight(job: SimpleNamespace) -> Contender:
    from ringsight.capture.footage import open_footage
    from ringsight.config import CameraConfig, DetectorConfig, build_setup
    from ringsight.outputs.zmq import ZmqSink
    from ringsight.pipeline.pipeline import Pipeline, PipelineFactory
    from ringsight.wire.publisher import Publisher
    from ringsight.world.world import World

    footage = open_footage(Path(job.video))
    setup, world = build_setup(CameraConfig(lens=job.lens, mount="down")), World(tracks=job.track)
    config = DetectorConfig(
        model=job.model,
        input_size=job.size,
        track=job.track,
        backend="cpu",
        precision=job.precision,
    )
    if job.gpu:
        pipeline = Pipeline(*_in_torch(config), setup, "a", world=world)
    else:
        pipeline = PipelineFactory(config, world=world).create(setup, next(iter(footage)), "a")
    sink = ZmqSink(Publisher(ENDPOINT, replay=True))

    def step(index: int, frame: Any) -> int:
        result = pipeline.process(frame, index)
        sink.send(result)
        return len(result.detections)

    return iter(footage), step


def _in_torch(config: Any) -> tuple[Any, Any]:
    from dataclasses import replace

    from ringsight_export.checkpoint import open_checkpoint

    network = replace(config.load_network(), size_px=config.input_size)
    with TemporaryDirectory() as scratch:
        checkpoint = open_checkpoint(config.model, Path(scratch))
    return network, checkpoint.open_engine(network, "cuda", half=True)


def peak_mb(process: int | str = "self") -> float:
    """Not ru_maxrss, which a child inherits from the process that started it."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def main() -> None:
    job = SimpleNamespace(**json.loads(sys.argv[2]))
    frames, step = {"usual_script": usual_script, "ringsight": ringsight}[sys.argv[1]](job)
    rows = []
    for index, frame in enumerate(islice(frames, job.frames)):
        started = time.monotonic()
        objects = step(index, frame)
        rows.append((1e3 * (time.monotonic() - started), objects))
        if not index:
            first_s = time.monotonic() - job.started_s
    total_ms, objects = np.mean(rows[WARM_UP_FRAMES:], axis=0)
    print(json.dumps([total_ms, first_s, peak_mb(), objects]))


if __name__ == "__main__":
    main()
