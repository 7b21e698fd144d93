"""Ringsight beside the usual script: the same weights, input size, runtime and threads.

On the CPU both run one stock Ultralytics ONNX file on ONNX Runtime. With --gpu both run the
checkpoint in torch, in half precision.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import CLIPS, WEIGHTS, data_folder
from ringsight_export.checkpoint import load_checkpoint

CONTENDERS = ("usual_script", "ringsight")


def measure(contender: str, clip: str, model: Path, gpu: bool) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.contenders", contender, clip, str(model)]
    output = subprocess.check_output(command + ["--gpu"] * gpu, text=True)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="taking turns; the median is shown")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    print("Each pair is script / Ringsight.\n")
    print("| Clip | Input | ms a frame | Speed-up | ms outside the network | Peak MB | Objects |")
    print("|---" * 7 + "|")
    with TemporaryDirectory() as scratch:
        model = Path(shutil.copy(data_folder() / WEIGHTS, scratch))
        checkpoint = None if options.gpu else load_checkpoint(model, Path(scratch))
        for name, clip in CLIPS.items():
            if checkpoint:
                model = Path(checkpoint.export(format="onnx", imgsz=clip.size[::-1]))
            rounds = [
                [measure(contender, name, model, options.gpu) for contender in CONTENDERS]
                for _ in range(options.rounds)
            ]
            total, outside, peak, objects = np.median(rounds, axis=0).T
            cells = [
                name,
                "{}x{}".format(*clip.size),
                "{:.1f} / {:.1f}".format(*total),
                f"{total[0] / total[1]:.2f}x",
                "not timed" if options.gpu else "{:.1f} / {:.1f}".format(*outside),
                "{:.0f} / {:.0f}".format(*peak),
                "{:.1f} / {:.1f}".format(*objects),
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
