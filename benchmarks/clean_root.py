"""A fresh Debian in a folder, to install into and to boot. It needs root and systemd-container."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.flying import wait_for

CHECKOUT = Path(__file__).parents[1]
_NSPAWN = ["systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--console=pipe"]
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


class Root:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        if not self.folder.exists():
            packages = "--include=systemd,systemd-sysv,dbus,ca-certificates"
            command = ["debootstrap", "--variant=minbase", packages, "bookworm", self.folder]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            self.path("/clean-root").touch()
        if not self.path("/clean-root").exists():
            raise SystemExit(f"{folder} was not made by this script; name a new folder")

    def path(self, inside: str) -> Path:
        return self.folder / inside.lstrip("/")

    def write(self, inside: str, text: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def copy(self, source: Path, inside: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self.path(inside))

    def copy_checkout(self, inside: str) -> None:
        shutil.rmtree(self.path(inside), ignore_errors=True)
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0")[:-1]:
            self.copy(CHECKOUT / name, f"{inside}/{name}")

    def run_online(self, *command: str) -> None:
        """Not booted, on this machine's network, and trusting the certificates that it does."""
        network = [
            f"--bind-ro={_CERTIFICATES}:/run/host.crt",
            "--setenv=PIP_CERT=/run/host.crt",
            "--bind-ro=/etc/hosts",
            "--resolv-conf=replace-host",
        ]
        subprocess.run(
            [*_NSPAWN, *network, "-D", self.folder, *command],
            check=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )

    @contextmanager
    def booted(self) -> Iterator["Machine"]:
        command = [*_NSPAWN, "--private-network", "--link-journal=no", "-b", "-D", self.folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as nspawn:
            try:
                machine = Machine(wait_for(lambda: _systemd_under(nspawn.pid)))
                wait_for(lambda: machine.path("/run/systemd/private").exists())
                yield machine
            finally:
                nspawn.send_signal(signal.SIGTERM)  # an orderly shutdown


class Machine:
    def __init__(self, systemd_pid: int) -> None:
        self._pid = systemd_pid

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self._pid}/root{inside}")

    def run(self, *command: str, check: bool = True) -> str:
        done = subprocess.run(
            ["nsenter", "--all", f"--target={self._pid}", *command],
            env={"PATH": f"/usr/local/bin:/usr/sbin:{os.defpath}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        if check and done.returncode:
            raise RuntimeError(f"{' '.join(command)}: {done.stdout}")
        return done.stdout.strip()


def _systemd_under(parent_pid: int) -> int | None:
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            text = status.read_text()
        except OSError:
            continue
        if text.startswith("Name:\tsystemd\n") and f"\nPPid:\t{parent_pid}\n" in text:
            return int(status.parent.name)
    return None
