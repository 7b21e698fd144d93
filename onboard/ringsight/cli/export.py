"""Convert a checkpoint to ONNX and a TensorRT engine, checking each step against the last."""

import argparse
from pathlib import Path

from ringsight.cli.options import add_input_size


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="CHECKPOINT", help="a .pt, an official name, or an .onnx")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help=".onnx or .engine")
    add("--precision", choices=["fp32", "fp16"], help="(fp32 for ONNX, fp16 for an engine)")
    add("--engine", action="store_true", help="also build MODEL.engine, on this GPU")
    add_input_size(parser)
    add("--panorama", action="store_true", help="a segmenter's engine is for one full turn")
    add("--images", type=Path, metavar="INPUT", help="a video, image or folder to compare on")


def run(options: argparse.Namespace) -> None:
    from ringsight.service.config import DetectorConfig, overridden
    from ringsight_export.export import ExportJob, export

    job = ExportJob(
        source=options.source,
        output=options.output,
        precision=options.precision,
        engine=options.engine,
        size_px=overridden(DetectorConfig(), vars(options)).input_size,
        images=options.images,
        panorama=options.panorama,
    )
    print(*export(job), sep="\n")
