"""From a PAL frame to a label map's bytes at 2048x512: Ringsight beside the usual script.

The script is cv2.remap and the checkpoint in eager PyTorch. Both have all cores, and take turns.
"""

import argparse
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.data import CLIPS, data_folder
from ringsight.capture.footage import open_footage
from ringsight.capture.frame import Frame
from ringsight.config import CameraConfig, SegmenterConfig, build_setup
from ringsight.outputs.messages import to_message
from ringsight.pipeline.pipeline import Pipeline, PipelineFactory
from ringsight.views.table import FILL_LEVEL, UNSEEN
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.segmented import NOT_SEEN, pack_cells, unpack_cells
from ringsight_training.segmenter.checkpoint import load_checkpoint

SIZE_PX = (2048, 512)
Contender = Callable[[Frame], bytes]


def flight_segmenter(model_path: Path, first: Frame, precision: str = "fp32") -> Pipeline:
    clip = CLIPS["street_ring"]
    lens = data_folder() / "clips" / clip.lens
    setup = build_setup(CameraConfig(lens=lens, mount="down", field_deg=clip.field_deg))
    config = SegmenterConfig(
        model=model_path, input_size=SIZE_PX, backend="cpu", precision=precision
    )
    return PipelineFactory(config).create(setup, first)


def ringsight(pipeline: Pipeline) -> Contender:
    return lambda frame: to_message(pipeline.process(frame)).SerializeToString()


def usual_script(checkpoint: Path, positions: np.ndarray, wraps: bool) -> Contender:
    network = load_checkpoint(checkpoint).network
    maps = cv2.convertMaps(positions, None, cv2.CV_16SC2)

    @torch.inference_mode()
    def run(frame: Frame) -> bytes:
        strip = cv2.remap(frame.planes[0], *maps, cv2.INTER_LINEAR, borderValue=[FILL_LEVEL] * 3)
        strip = cv2.cvtColor(strip, cv2.COLOR_BGR2RGB)
        images = torch.from_numpy(strip).permute(2, 0, 1)[None].contiguous() / 255
        labels = network(images, wraps)[0].argmax(0).byte().numpy()
        return pb.LabelMap(cells=pack_cells(labels)).SerializeToString()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--int8", type=Path, metavar="MODEL", help="its INT8 export")
    parser.add_argument("--frames", type=int, default=12)
    options = parser.parse_args()
    footage = open_footage(data_folder() / "clips/street_ring.mp4")
    frames = [Frame((frame.to_bgr(),)) for frame in islice(footage, options.frames + 2)]
    segmenter = flight_segmenter(options.checkpoint, frames[0])
    table = segmenter.views.table
    positions = np.where(table.levels[..., None] == UNSEEN, np.float32(-8), table.positions)
    contenders = {
        "Ringsight": ringsight(segmenter),
        "Script, edges joined": usual_script(options.checkpoint, positions, wraps=True),
        "Script, edges apart": usual_script(options.checkpoint, positions, wraps=False),
    }
    for name, model in (("BF16", options.checkpoint), ("INT8", options.int8)):
        if model:
            faster = flight_segmenter(model, frames[0], "bf16")
            contenders[f"Ringsight, {name}"] = ringsight(faster)
    times_ms, messages = {name: [] for name in contenders}, {}
    for frame in frames:
        for name, contender in contenders.items():
            time.sleep(0.05)  # lets the other's threads stop spinning
            start = time.perf_counter()
            messages[name] = contender(frame)
            times_ms[name].append(1000 * (time.perf_counter() - start))

    medians = {name: np.median(times[2:]) for name, times in times_ms.items()}
    cells = {
        name: unpack_cells(pb.LabelMap.FromString(message).cells, *SIZE_PX)
        for name, message in messages.items()
    }
    print("| | ms a frame | Times Ringsight's | Labels as Ringsight's | Message, kB |")
    print("|---" * 5 + "|")
    for name, ms in medians.items():
        same = np.mean((cells[name] == cells["Ringsight"])[cells["Ringsight"] != NOT_SEEN])
        ratio = ms / medians["Ringsight"]
        print(f"| {name} | {ms:.0f} | {ratio:.2f} | {same:.1%} | {len(messages[name]) / 1e3:.1f} |")
    print(
        "\nRingsight's last frame, in ms:",
        {k: round(v / 1e6) for k, v in segmenter.watch.laps_ns.items()},
    )


if __name__ == "__main__":
    main()
