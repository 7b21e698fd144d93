import socket
import subprocess
import sys


def command(*arguments):
    return [sys.executable, "-m", "ringsight", *map(str, arguments)]


def ringsight(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=200, **options
    )


def assert_refused(done, *words, midway=False):
    """A fault found midway follows the notes on how the run began."""
    assert done.returncode != 0
    *notes, line = done.stderr.splitlines()
    assert all(midway and note.startswith("ringsight: ") for note in notes), notes
    assert line.startswith("ringsight: error: ")
    assert all(word in line for word in words), line


def free_endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
