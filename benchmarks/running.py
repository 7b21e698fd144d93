"""Runs the command line as a user would."""

import json
import subprocess
import sys


def replay(*arguments: object) -> list[dict]:
    command = [sys.executable, "-m", "ringsight", "replay", *map(str, arguments), "--jsonl", "-"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]
