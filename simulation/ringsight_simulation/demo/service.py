"""`ringsight run` on the bundled files, as a child process that cannot outlive its parent."""

import ctypes
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ringsight import bundled
from ringsight.errors import ServiceError

_PR_SET_PDEATHSIG = 1
_LONGEST_STOP_S = 3


@dataclass(frozen=True)
class RunningService:
    endpoint: str
    process: subprocess.Popen[bytes]
    log: Path

    def require_alive(self) -> None:
        if (code := self.process.poll()) is not None:
            last = (self.log.read_text(errors="replace").splitlines() or [""])[-1]
            why = last.removeprefix("ringsight: error: ") if code == 1 else f"exit code {code}"
            raise ServiceError(f"the service ended ({why}); try ringsight check {bundled.CONFIG}")


@contextmanager
def running_service() -> Iterator[RunningService]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        endpoint = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    with TemporaryDirectory(prefix="ringsight-") as scratch:
        config, log = Path(scratch, "rig.toml"), Path(scratch, "log.txt")
        for path in bundled.FOLDER.iterdir():  # a config's paths are relative to it
            Path(scratch, path.name).symlink_to(path)
        config.write_text(f'{bundled.CONFIG.read_text()}\n[publish]\nendpoint = "{endpoint}"\n')
        prctl = ctypes.CDLL(None).prctl
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "ringsight", "run", config],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for the demo, which then stops it
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        try:
            yield RunningService(endpoint, process, log)
        finally:
            process.terminate()
            try:
                process.wait(_LONGEST_STOP_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
