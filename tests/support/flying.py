"""The real service in its own process, and a plain ZeroMQ subscriber that keeps all it hears."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import zmq

from ringsight.wire import ringsight_pb2 as pb
from tests.support.processes import free_endpoint

_KINDS = {"detections": pb.DetectionList, "segments": pb.LabelMap, "health": pb.Health}


class Heard(NamedTuple):
    at_ns: int
    topic: str
    message: Any

    @property
    def status(self):
        return pb.Status.Name(self.message.header.status).removeprefix("STATUS_").lower()

    @property
    def age_s(self):
        return (self.at_ns - self.message.header.captured_ns) / 1e9


def wait_for(condition, timeout_s=20):
    deadline_s = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.01)
    return found


class Listener:
    def __init__(self, endpoint):
        self.heard, self._listening = [], True
        self._thread = threading.Thread(target=self._listen, args=(endpoint,), daemon=True)
        self._thread.start()

    def _listen(self, endpoint):
        with zmq.Context() as context, context.socket(zmq.SUB) as socket:
            socket.linger, socket.reconnect_ivl = 0, 10
            for prefix in _KINDS:
                socket.subscribe(prefix)
            socket.connect(endpoint)
            while self._listening or socket.poll(0):
                if socket.poll(50):
                    topic, _, payload = socket.recv().partition(b"\0")
                    at_ns, kind = time.monotonic_ns(), _KINDS[topic.decode().partition("/")[0]]
                    self.heard.append(Heard(at_ns, topic.decode(), kind.FromString(payload)))

    def of(self, topic, status=None, since_ns=0):
        """A bare name stands for that camera's detections."""
        topics = (topic, f"detections/{topic}")
        return [
            one
            for one in self.heard
            if one.at_ns >= since_ns and one.topic in topics and status in (None, one.status)
        ]

    def wait(self, topic, status=None, since_ns=None, count=1, timeout_s=20):
        since_ns = time.monotonic_ns() if since_ns is None else since_ns
        try:
            return wait_for(lambda: self.of(topic, status, since_ns)[count - 1 :], timeout_s)[0]
        except AssertionError:
            cameras = (c for one in self.of("health")[-1:] for c in one.message.cameras)
            health = [(camera.name, camera.status, camera.detail) for camera in cameras]
            raise AssertionError(f"no {status} on {topic}; {health}") from None

    def camera_health(self, name):
        return next(one for one in self.wait("health").message.cameras if one.name == name)

    def close(self):
        self._listening = False
        self._thread.join()


def write_config(folder, **tables):
    """A key such as cameras__belly becomes the table [cameras.belly]."""
    text = "".join(
        f"[{name.replace('__', '.')}]\n"
        + "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in table.items())
        for name, table in tables.items()
    )
    (folder / "rig.toml").write_text(text)
    return folder / "rig.toml"


class Flight(Listener):
    def __init__(self, folder, *, faults=None, prefix=(), env=None, **tables):
        tables.setdefault("publish", {"endpoint": free_endpoint()})
        self.endpoint, self.config = tables["publish"]["endpoint"], write_config(folder, **tables)
        self._faults, self._log = folder / "faults.json", folder / "service.log"
        self.set_faults(**faults or {})
        super().__init__(self.endpoint)
        module = "ringsight" if faults is None else "tests.support.faulty"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, prefix), sys.executable, "-m", module, "run", self.config],
                stderr=log,
                cwd=Path(__file__).parents[2],
                env=os.environ | {"FAULTS": str(self._faults)} | (env or {}),
            )

    def set_faults(self, **faults):
        draft = self._faults.with_suffix(".draft")
        draft.write_text(json.dumps(faults))
        draft.replace(self._faults)

    @property
    def log(self):
        return self._log.read_text()

    def stop(self):
        """Seconds from SIGTERM to a clean exit."""
        asked_s = time.monotonic()
        self.process.terminate()
        assert self.process.wait(10) == 0, self.log
        return time.monotonic() - asked_s


@contextmanager
def flying(folder, **settings):
    flight = Flight(folder, **settings)
    try:
        yield flight
    finally:
        flight.process.kill()
        flight.process.wait()
        flight.close()
        print(*flight.log.splitlines()[-20:], sep="\n", file=sys.stderr)
