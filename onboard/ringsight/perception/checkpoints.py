"""Turns a checkpoint into ONNX once, in another process, so that torch stays out of this one."""

import logging
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from ringsight.errors import ModelError
from ringsight.files import cache_folder, require_file, sha256_of
from ringsight.perception.model import Model, no_detector, read_model
from ringsight.perception.model_file import FORMAT_VERSION, SEGMENTER_TASK, describe

_log = logging.getLogger(__name__)
_HEAD_BYTES = 1024  # torch.save puts the pickle first, uncompressed


def load_model(path: Path) -> Model:
    """Any detector file: .onnx, .engine or .pt."""
    if path.suffix.lower() != ".pt":
        return read_model(path)
    if not path.exists():
        raise ModelError(
            f"model {path} does not exist; check the path, or fetch an official model with "
            f"ringsight export {path.name} -o {path.stem}.onnx"
        )
    if is_segmenter_checkpoint(path):
        raise no_detector(path)
    return replace(read_model(exported(path)), shown_as=str(path))


def is_detector(path: Path) -> bool:
    """Whether a model file of any form is meant as one."""
    if path.suffix.lower() == ".pt":
        return not is_segmenter_checkpoint(path)
    return describe(path).metadata.get("task") not in (SEGMENTER_TASK, None)


def is_segmenter_checkpoint(path: Path) -> bool:
    """Without unpickling it, and also if it is cut."""
    require_file(path, "model", ModelError)
    with path.open("rb") as file:
        return SEGMENTER_TASK.encode() in file.read(_HEAD_BYTES)


def exported(checkpoint: Path) -> Path:
    """Its ONNX file in the cache."""
    output = cache_folder() / f"{sha256_of(checkpoint)[:24]}-v{FORMAT_VERSION}.onnx"
    if not output.exists():
        _export(checkpoint, output)
    return output


def _export(checkpoint: Path, output: Path) -> None:
    command = [
        sys.executable,
        "-m",
        "ringsight",
        "export",
        "-o",
        str(output),
        str(checkpoint.absolute()),
    ]
    _log.info(
        "exporting %s to ONNX, this once", checkpoint, extra={"before_wait": sys.stderr.isatty()}
    )
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=output.parent)
    if done.returncode:
        last = done.stderr.strip().splitlines() or [f"the export ended with {done.returncode}"]
        raise ModelError(last[-1].removeprefix("ringsight: error: "))
