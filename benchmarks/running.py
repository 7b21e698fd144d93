"""Runs the command line as a user would."""

import json
import subprocess
import time
from contextlib import suppress
from tempfile import TemporaryFile

from benchmarks.contenders import peak_mb
from tests.support.processes import command


def ringsight(*arguments: object) -> str:
    done = subprocess.run(command(*arguments), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def replay(*arguments: object) -> list[dict]:
    return list(map(json.loads, ringsight("replay", *arguments, "--jsonl", "-").splitlines()))


def evaluate(*arguments: object) -> dict:
    return json.loads(ringsight("evaluate", *arguments, "--json"))


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    started, peak = time.monotonic(), 0.0
    with TemporaryFile("w+") as told:
        with subprocess.Popen(command(*arguments), stdout=told, stderr=told) as process:
            while process.poll() is None:
                with suppress(OSError, TypeError):  # it has just ended
                    peak = peak_mb(process.pid)
                time.sleep(0.01)
        if process.returncode:
            told.seek(0)
            raise RuntimeError(told.read())
    return time.monotonic() - started, peak
