"""Ringsight beside the usual script: the same weights, input size, precision and threads.

On the CPU the script runs Ultralytics' OpenVINO export, which is its fastest. With --gpu both run
the checkpoint in torch, in half precision.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import CLIPS, WEIGHTS, Clip, data_folder
from benchmarks.fresh_clips import fresh_clips
from ringsight import load_lens
from ringsight.geometry.lens import rays_at
from ringsight.runtime.model import cached_export
from ringsight_export.checkpoint import load_checkpoint


def measure(contender: str, job: dict) -> list[float]:
    described = json.dumps(job | {"started_s": time.monotonic()}, default=str)
    command = [sys.executable, "-m", "benchmarks.contenders", contender, described]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def job_for(video: Path, clip: Clip, scratch: Path, gpu: bool) -> dict:
    weights, lens = data_folder() / WEIGHTS, clip.lens and data_folder() / "clips" / clip.lens
    job = {"video": video, "lens": lens, "size": clip.size, "gpu": gpu, "maps": None}
    if lens:
        around, off_axis = np.meshgrid(
            np.linspace(-1.5 * np.pi, 0.5 * np.pi, clip.size[0], endpoint=False),
            np.radians(np.linspace(*clip.field_deg[::-1], clip.size[1])),
        )
        job["maps"] = scratch / f"{clip.name}.npy"
        np.save(job["maps"], load_lens(lens).project(rays_at(off_axis, around)).astype(np.float32))
    if gpu:
        return job | dict.fromkeys(["model", "peer_model"], shutil.copy(weights, scratch))
    if not (peer := scratch / "{}x{}_openvino_model".format(*clip.size)).exists():
        Path(
            load_checkpoint(weights, scratch).export(format="openvino", imgsz=clip.size[::-1])
        ).rename(peer)
    return job | {"model": cached_export(weights), "peer_model": peer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="taking turns; the median is shown")
    parser.add_argument("--frames", type=int, default=200, help="the most of each clip")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="on the CPU")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    print("Each pair is script / Ringsight.\n")
    print("| Clip | Input | ms a frame | Speed-up | With tracking | Start, s | Peak MB | Objects |")
    print("|---" * 8 + "|")
    with TemporaryDirectory() as scratch:
        given = {data_folder() / f"clips/{name}.mp4": clip for name, clip in CLIPS.items()}
        for clips in (given, fresh_clips(data_folder(), Path(scratch))):
            gains = []
            for video, clip in clips.items():
                job = job_for(video, clip, Path(scratch), options.gpu)
                job |= {"precision": options.precision, "frames": options.frames}
                turns = ("usual_script", False), ("ringsight", False), ("ringsight", True)
                rounds = [
                    [measure(contender, job | {"track": track}) for contender, track in turns]
                    for _ in range(options.rounds)
                ]
                total, start, peak, objects = np.median(rounds, axis=0).T
                gains.append(total[0] / total[1])
                cells = [
                    clip.name,
                    "{}x{}".format(*clip.size),
                    "{:.1f} / {:.1f}".format(*total),
                    f"{gains[-1]:.2f}x",
                    f"{total[2]:.1f} ms",
                    "{:.2f} / {:.2f}".format(*start),
                    "{:.0f} / {:.0f}".format(*peak),
                    "{:.1f} / {:.1f}".format(*objects),
                ]
                print("|", " | ".join(cells), "|", flush=True)
            print(f"| Geometric mean | | | {np.exp(np.log(gains).mean()):.2f}x | | | | |")


if __name__ == "__main__":
    main()
