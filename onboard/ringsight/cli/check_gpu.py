"""Check the CUDA path against the CPU's on this GPU, and time it."""

import argparse
from pathlib import Path

from ringsight.cli.options import add_camera_options, add_input_size


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        type=Path,
        metavar="MODEL",
        help="an .onnx, or a checkpoint, which then runs in torch",
    )
    add("input", type=Path, metavar="INPUT", help="a video, image or folder with objects in it")
    add_input_size(parser)
    add("--backend", choices=["auto", "tensorrt", "cuda"])
    add("--precision", choices=["fp16", "fp32"], help="(fp16)")
    add_camera_options(parser)


def run(options: argparse.Namespace) -> None:
    from ringsight.config import CameraConfig, DetectorConfig, overridden
    from ringsight_export.gpu_check import check_gpu

    camera = overridden(CameraConfig(), vars(options))
    for line in check_gpu(options.input, camera, overridden(DetectorConfig(), vars(options))):
        print(line, flush=True)
