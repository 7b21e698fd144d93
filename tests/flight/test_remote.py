"""Subscribers on another machine: other clocks, and keys."""

import os
import stat
import time
from contextlib import closing

import pytest
import zmq
import zmq.auth

from ringsight import Client, Unavailable
from ringsight.errors import ConfigError
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.publisher import Access, Publisher
from tests.support.flying import flying
from tests.support.processes import assert_refused, free_endpoint, ringsight


@pytest.mark.skipif(os.geteuid() != 0, reason="shifting the monotonic clock needs root")
@pytest.mark.parametrize("shift_s", [86_400, -10])
def test_ages_are_right_though_the_clocks_differ(tmp_path, detector, moving_clip, shift_s):
    prefix = ["unshare", "--time", f"--monotonic={shift_s}", "--kill-child"]
    cameras = {
        "cameras__a": {"source": moving_clip},
        "cameras__old": {"source": moving_clip, "delay_s": 2},
    }
    with (
        flying(tmp_path, prefix=prefix, detector=detector, **cameras) as flight,
        Client(flight.endpoint, max_age_s=1) as client,
    ):
        seen = [client.next("a", timeout_s=20) for _ in range(20)][10:]
        flight.wait("old", "ok")
        with pytest.raises(Unavailable, match=r"stale.* 2\.\d+ s old"):
            client.latest("old", timeout_s=0.5)
        watched = ringsight("watch", flight.endpoint, "--camera", "old", "--count", 10).stdout
    theirs = {one.message.frame: one.message.header.captured_ns for one in flight.of("a", "ok")}
    for one in seen:
        assert 0 <= theirs[one.frame] - shift_s * 10**9 - one.captured_ns < 20e6
    assert " ms STALE" in watched.splitlines()[-1]


def test_only_allowed_keys_get_anything(tmp_path, detector, moving_clip):
    for name in ("service", "autopilot"):
        assert ringsight("keys", tmp_path / name).returncode == 0
    assert stat.S_IMODE((tmp_path / "service.key_secret").stat().st_mode) == 0o600
    assert_refused(ringsight("keys", tmp_path / "service"), "exists")
    assert zmq.auth.load_certificate(tmp_path / "service.key")[1] is None
    for name in ("ground", "stranger"):  # as other tools make them
        zmq.auth.create_certificates(tmp_path, name)
    publish = {
        "endpoint": free_endpoint(),
        "secret_key": "service.key_secret",
        "allowed_clients": ["autopilot.key", "ground.key"],
    }

    def client(name):
        keys = {
            "server_key": tmp_path / "service.key",
            "secret_key": f"{tmp_path}/{name}.key_secret",
        }
        return Client(publish["endpoint"], max_age_s=1, **keys)

    camera = {"source": moving_clip}
    with flying(tmp_path, detector=detector, cameras__a=camera, publish=publish) as flight:
        for name in ("autopilot", "ground"):
            with client(name) as allowed:
                assert allowed.latest("a", timeout_s=20).detections
        with client("stranger") as stranger, pytest.raises(Unavailable, match="absent"):
            stranger.latest("a", timeout_s=1)
        assert flight.stop() < 2
    assert not flight.heard  # it listens without keys
    with pytest.raises(ConfigError, match="no secret key"):
        Client(server_key=tmp_path / "service.key", secret_key=tmp_path / "ground.key")


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "eth0", "192.0.2.7"])
def test_other_interfaces_need_keys_or_a_statement(tmp_path, host):
    endpoint = f"tcp://{host}:5590"
    with pytest.raises(ConfigError, match="anyone on the network"):
        Access().check(endpoint)
    with pytest.raises(ConfigError, match="both"):
        Access(secret_key=tmp_path / "a.key_secret").check(endpoint)
    Access(open=True).check(endpoint)


def test_an_ipc_socket_is_for_all_users_and_answers_the_time(tmp_path):
    with (
        closing(Publisher(f"ipc://{tmp_path}/s", replay=False)) as publisher,
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        assert stat.S_IMODE((tmp_path / "s").stat().st_mode) == 0o666
        socket.connect(publisher.endpoint)
        asked_ns = time.monotonic_ns()
        socket.subscribe(b"clock/abc\0")
        assert socket.poll(2000)
        topic, _, payload = socket.recv().partition(b"\0")
    assert topic == b"clock/abc"
    assert asked_ns < pb.Clock.FromString(payload).header.published_ns < time.monotonic_ns()
