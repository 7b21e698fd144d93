"""One side of the speed comparison, in a process of its own: prints its figures as JSON.

Both are timed from a decoded frame to a message handed to ZeroMQ.
"""

import argparse
import json
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.data import CLIPS, Clip, data_folder

WARM_UP_FRAMES = 5
network_s: list[float] = []
Contender = tuple[Iterator[Any], Callable[[int, Any], int]]


def timed(run: Callable) -> Callable:
    def wrapper(*arguments: Any, **named: Any) -> Any:
        started = time.perf_counter()
        result = run(*arguments, **named)
        network_s.append(time.perf_counter() - started)
        return result

    return wrapper


def usual_script(clip: Clip, model: Path, endpoint: str, gpu: bool) -> Contender:
    """cv2.remap, Ultralytics, and polygons as JSON."""
    from ringsight_export.checkpoint import load_ultralytics

    ultralytics = load_ultralytics()
    import cv2
    import onnxruntime
    import zmq

    from ringsight import load_lens
    from ringsight.geometry.lens import rays_at

    onnxruntime.InferenceSession.run = timed(onnxruntime.InferenceSession.run)
    width, height = clip.size
    maps = None
    if clip.lens:
        around, off_axis = np.meshgrid(
            np.linspace(-1.5 * np.pi, 0.5 * np.pi, width, endpoint=False),
            np.radians(np.linspace(*clip.field_deg[::-1], height)),
        )
        pixels = load_lens(data_folder() / "clips" / clip.lens).project(rays_at(off_axis, around))
        maps = cv2.convertMaps(pixels.astype(np.float32), None, cv2.CV_16SC2)
    yolo = ultralytics.YOLO(model, task="segment")
    device = {"device": 0, "quantize": 16} if gpu else {"device": "cpu"}
    socket = zmq.Context.instance().socket(zmq.PUB)
    socket.bind(endpoint)
    video = cv2.VideoCapture(str(data_folder() / f"clips/{clip.name}.mp4"))

    def frames() -> Iterator[Any]:
        while (frame := video.read()[1]) is not None:
            yield frame

    def step(index: int, frame: Any) -> int:
        picture = cv2.remap(frame, *maps, cv2.INTER_LINEAR) if maps else frame
        result = yolo.predict(picture, imgsz=(height, width), verbose=False, **device)[0]
        polygons = result.masks.xy if result.masks else []
        rows = zip(result.boxes.cls.tolist(), result.boxes.conf.tolist(), polygons, strict=True)
        objects = [
            {"label": result.names[c], "score": s, "polygon": p.tolist()} for c, s, p in rows
        ]
        socket.send_json({"frame": index, "detections": objects})
        return len(objects)

    return frames(), step


def ringsight(clip: Clip, model: Path, endpoint: str, gpu: bool) -> Contender:
    from ringsight.capture.footage import open_footage
    from ringsight.perception.detector import Detector
    from ringsight.perception.pipeline import Pipeline
    from ringsight.service import messages
    from ringsight.service.assembly import build_rig
    from ringsight.service.config import CameraConfig, DetectorConfig
    from ringsight.service.detecting import Detecting
    from ringsight.wire.publisher import Publisher

    footage = open_footage(data_folder() / f"clips/{clip.name}.mp4")
    rig = build_rig(
        CameraConfig(lens=clip.lens and data_folder() / "clips" / clip.lens, mount="down")
    )
    config = DetectorConfig(model=model, input_size=clip.size, backend="cpu")
    if gpu:
        from ringsight.perception.checkpoints import load_model
        from ringsight_export.checkpoint import load_checkpoint
        from ringsight_export.torch_engine import TorchEngine

        with TemporaryDirectory() as scratch:
            engine = TorchEngine(
                load_checkpoint(model, Path(scratch)), clip.size, "cuda", half=True
            )
        pipeline = Pipeline(rig, Detector(load_model(model), engine, config.filters))
    else:
        pipeline = Detecting(config).start(rig, next(iter(footage)))
        pipeline.detector.engine.run = timed(pipeline.detector.engine.run)
    publisher = Publisher(endpoint, replay=True)

    def step(index: int, frame: Any) -> int:
        result = pipeline.perceive(frame)
        labels = pipeline.detector.labels
        publisher.send("detections/a", messages.detection_list("a", index, frame, result, labels))
        return len(result.detections)

    return iter(footage), step


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("contender", choices=["usual_script", "ringsight"])
    parser.add_argument("clip", choices=CLIPS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    start = {"usual_script": usual_script, "ringsight": ringsight}[options.contender]
    frames, step = start(CLIPS[options.clip], options.model, "tcp://127.0.0.1:*", options.gpu)
    rows = []
    for index, frame in enumerate(frames):
        network_s.clear()
        started = time.perf_counter()
        objects = step(index, frame)
        total_s = time.perf_counter() - started
        rows.append((1e3 * total_s, 1e3 * (total_s - sum(network_s)), objects))
    total_ms, outside_ms, objects = np.mean(rows[WARM_UP_FRAMES:], axis=0)
    # Not ru_maxrss, which a child inherits from the process that started it.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    peak_mb = int(peak[1]) / 1024 if peak else float("nan")
    print(json.dumps([total_ms, outside_ms, peak_mb, objects]))


if __name__ == "__main__":
    main()
