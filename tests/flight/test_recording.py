"""Recordings, as the MCAP library itself and `replay` read them."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory
from mcap.reader import NonSeekingReader, make_reader

from benchmarks.running import replay
from ringsight import Client, Unavailable
from ringsight.config import RecordConfig
from ringsight.errors import OutputError
from ringsight.recording.reader import find_recording
from ringsight.recording.writer import Entry, FlightWriter
from ringsight.wire import ringsight_pb2 as pb
from tests.support.flying import Listener, flying, wait_for
from tests.support.processes import assert_refused, command, free_endpoint, ringsight


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, detector, moving_clip):
    folder = tmp_path_factory.mktemp("recorded")
    cameras = {f"cameras__{name}": {"source": moving_clip} for name in "ab"}
    record = {"folder": "flights", "frames": True, "file_mb": 0.06}
    with flying(folder, detector=detector, record=record, **cameras) as flight:
        flight.wait("a", "ok", count=40)
        flight.stop()
    (flight.path,) = (folder / "flights").iterdir()
    return flight


def sent(flight, camera):
    return {one.message.frame: one.message for one in flight.of(camera, "ok")}


def test_each_part_stands_alone_and_holds_what_was_sent(recorded):
    parts, found = sorted(recorded.path.iterdir()), {}
    assert len(parts) > 1
    for part in parts:
        with part.open("rb") as file:
            for schema, channel, record in make_reader(file, validate_crcs=True).iter_messages():
                files = descriptor_pb2.FileDescriptorSet.FromString(schema.data).file
                kind = message_factory.GetMessages(files)[schema.name]
                assert kind.FromString(record.data).header.schema_version == 1
                assert abs(record.log_time - time.time_ns()) < 600e9
                found.setdefault(channel.topic, []).append(record.data)
    assert set(found) == {"health", "info", "detections/a", "detections/b", "frames/a", "frames/b"}
    stored = [pb.DetectionList.FromString(payload) for payload in found["detections/a"]]
    assert all(one.message in stored for one in recorded.of("a"))


def test_frames_run_again(recorded):
    lines = replay(recorded.path, "--config", recorded.config, "--camera", "a")
    frames = [m for topic, m in find_recording(recorded.path).messages() if topic == "frames/a"]
    assert len(lines) == len(frames) > 30
    for line, frame in zip(lines, frames, strict=True):
        assert line["captured_ns"] == frame.header.captured_ns - frames[0].header.captured_ns
        if live := sent(recorded, "a").get(frame.frame):
            expected = list(live.detections[0].center_px)
            assert line["detections"][0]["center_px"] == pytest.approx(expected, abs=0.5)
    assert_refused(ringsight("replay", recorded.path, "--config", recorded.config), "a, b")


def test_messages_are_sent_again_as_replay(recorded):
    endpoint = free_endpoint()
    listener = Listener(endpoint)
    with (
        Client(endpoint, max_age_s=2) as wary,
        Client(endpoint, max_age_s=2, allow_replay=True) as willing,
        subprocess.Popen(command("replay", recorded.path.parent, "--publish", endpoint)) as process,
    ):
        assert willing.latest("b", timeout_s=20).replay
        with pytest.raises(Unavailable, match="replay"):
            wary.latest("b", timeout_s=0.3)
    listener.close()
    assert process.returncode == 0
    assert {one.message.header.origin for one in listener.heard} == {pb.ORIGIN_REPLAY}
    again, live = sent(listener, "a"), sent(recorded, "a")
    assert all(again[frame].detections == message.detections for frame, message in live.items())
    took_ns = [np.ptp([m[frame].header.captured_ns for frame in live]) for m in (again, live)]
    assert took_ns[0] == pytest.approx(took_ns[1], abs=0.2e9)
    lines = replay(recorded.path, "--config", recorded.config, "--republish", "--camera", "a")
    assert [line["frame"] for line in lines if line["status"] == "ok"] == list(again)


def test_a_part_cut_anywhere_gives_what_came_before(recorded, tmp_path):
    part = min(recorded.path.iterdir())
    content, whole = part.read_bytes(), list(find_recording(part).messages())
    counts = []
    for length in sorted(np.random.default_rng(0).integers(1, len(content), 150)):
        (tmp_path / "cut.mcap").write_bytes(content[:length])
        found = list(find_recording(tmp_path / "cut.mcap").messages())
        assert found == whole[: len(found)]
        counts.append(len(found))
    assert counts == sorted(counts)
    assert counts[-1] == len(whole)
    (tmp_path / "cut.mcap").write_text("no recording")
    assert_refused(ringsight("replay", tmp_path / "cut.mcap"), "no MCAP")


def test_a_part_that_a_power_cut_zeroed_spoils_no_other(recorded, tmp_path):
    flight = shutil.copytree(recorded.path, tmp_path / "flight")
    (flight / "part-0099.mcap").write_bytes(bytes(4096))
    assert replay(flight) == replay(recorded.path)


def test_kill_9_loses_under_a_second(tmp_path, detector, moving_clip):
    with flying(
        tmp_path, detector=detector, cameras__a={"source": moving_clip}, record={"folder": "r"}
    ) as flight:
        flight.wait("a", "ok", count=40)
        killed_ns = time.monotonic_ns()
    (part,) = (tmp_path / "r").rglob("*.mcap")
    last = None
    with part.open("rb") as file, suppress(Exception):
        for _, channel, record in NonSeekingReader(file).iter_messages(log_time_order=False):
            last = pb.DetectionList.FromString(record.data) if "/" in channel.topic else last
    assert killed_ns - last.header.published_ns < 1e9
    done = ringsight("replay", part, "--jsonl", "-")
    assert json.loads(done.stdout.splitlines()[-1])["frame"] == last.frame
    assert (done.returncode, "was cut short" in done.stderr) == (0, True)
    assert_refused(ringsight("replay", part, "--detector", detector["model"]), "no frames")


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_stops_only_the_recording(tmp_path, detector, moving_clip):
    (tmp_path / "disk").mkdir()
    mount = f'mount -t tmpfs -o size=40k tmpfs {tmp_path}/disk && exec "$@"'
    with flying(
        tmp_path,
        prefix=["unshare", "--mount", "sh", "-c", mount, "-"],
        detector=detector,
        cameras__a={"source": moving_clip},
        record={"folder": "disk", "frames": True},
    ) as flight:
        began_ns = flight.wait("a", "ok").at_ns
        detail = wait_for(lambda: flight.wait("health").message.recording.detail)
        assert "No space left" in detail
        flight.wait("a", "ok", count=20)
        assert {one.status for one in flight.of("a", since_ns=began_ns)} == {"ok"}
        assert not flight.wait("health").message.recording.active
        assert flight.stop() < 2


def fly(folder, messages, **settings):
    writer, random = FlightWriter(RecordConfig(folder=folder, **settings)), np.random.default_rng(0)
    for index in range(messages):
        writer.add(Entry(f"topic{index % 3}", "ringsight.Clock", random.bytes(5000), index, index))
        if index % 7 == 0:
            writer.flush()
    writer.close()


def sizes(folder):
    return {path: path.stat().st_size for path in folder.rglob("part-*.mcap")}


def test_the_cap_stops_the_recording_and_deletes_nothing(tmp_path):
    fly(tmp_path, 100, max_mb=1, file_mb=0.2)
    earlier = sizes(tmp_path)
    for _ in range(2):
        with pytest.raises(OutputError, match="cap of 1 MB"):
            fly(tmp_path, 200, max_mb=1, file_mb=0.2)
    assert earlier.items() < sizes(tmp_path).items()
    assert 0.95e6 < sum(sizes(tmp_path).values()) <= 1e6
    assert max(sizes(tmp_path).values()) < 0.22e6


def test_only_earlier_flights_are_deleted_and_only_if_asked(tmp_path):
    settings = {"max_mb": 1, "file_mb": 0.2, "when_full": "delete_oldest"}
    (tmp_path / "notes.mcap").write_text("mine")
    for _ in range(3):
        fly(tmp_path, 80, **settings)
    assert [path.name[:11] for path in sorted(tmp_path.glob("f*"))][-2:] == [
        "flight-0002",
        "flight-0003",
    ]
    assert not list(tmp_path.glob("flight-0001*/part-0001.mcap"))
    with pytest.raises(OutputError, match="cap"):
        fly(tmp_path, 300, **settings)
    assert {path.parent.name[:11] for path in sizes(tmp_path)} == {"flight-0004"}
    assert min(sizes(tmp_path)).name == "part-0001.mcap"
    assert sum(sizes(tmp_path).values()) <= 1e6
    assert (tmp_path / "notes.mcap").read_text() == "mine"
