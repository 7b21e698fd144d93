"""Real MAVLink bytes, over UDP, a serial line and from a log."""

import os
import pty
import time
from contextlib import closing, contextmanager

import cv2
import numpy as np
import pytest
from pymavlink.dialects.v10 import common as mavlink1
from pymavlink.dialects.v20 import common as mavlink
from pymavlink.quaternion import QuaternionBase

from ringsight.errors import ConfigError, SourceError
from ringsight.geometry.rotations import (
    levelling_rotation,
    matrix_from_quaternion,
    quaternion_from_euler,
    slerp,
)
from ringsight.telemetry.link import BootClock, RateRequest, TelemetryLink
from ringsight.telemetry.pose import PoseHistory
from ringsight.telemetry.tlog import TelemetryLog
from tests.support.autopilot import HOME_DEG, Autopilot, log_of, on_udp, spinning
from tests.support.flying import wait_for
from tests.support.processes import free_port


def error_deg(pose, angles_deg):
    truth = QuaternionBase(np.radians(angles_deg)).dcm
    return np.degrees(np.linalg.norm(cv2.Rodrigues(truth.T @ pose.ned_from_body)[0]))


def test_rotations_agree_with_pymavlinks():
    random = np.random.default_rng(0)
    for angles in random.uniform(-1, 1, (200, 3)) * (np.pi, np.pi / 2, np.pi):
        truth = QuaternionBase(angles).dcm
        assert matrix_from_quaternion(quaternion_from_euler(*angles)) == pytest.approx(
            truth, abs=1e-9
        )
        assert levelling_rotation(truth, np.pi) @ truth[2] == pytest.approx([0, 0, 1], abs=1e-9)
        assert np.trace(levelling_rotation(truth, 0.1)) >= 1 + 2 * np.cos(0.1) - 1e-9
        share, turned = random.uniform(0, 1.5), angles + np.array([0, 0, 0.4])
        between = slerp(quaternion_from_euler(*angles), -quaternion_from_euler(*turned), share)
        expected = QuaternionBase(angles + np.array([0, 0, 0.4 * share])).dcm
        assert matrix_from_quaternion(between) == pytest.approx(expected, abs=1e-9)


@contextmanager
def listening(address):
    link = TelemetryLink(address, 115200, system_id=1, component_id=1, attitude_hz=50)
    link.start()
    try:
        yield link
    finally:
        link.stop()


def assert_follows(link):
    wait_for(lambda: link.attitude_rate_hz > 35 and link.round_trip_ns and not link.fault())
    wait_for(lambda: link.round_trip_ns < 55e6)  # one exchange has met no stall
    time.sleep(0.6)
    for ago_s in (0.01, 0.1, 0.3):
        captured_ns = time.monotonic_ns() - round(ago_s * 1e9)
        pose = link.pose_at(captured_ns)
        assert error_deg(pose, spinning(captured_ns / 1e9)) < 1.5  # the link alone is worth 3.6
    assert (pose.height_m, *pose.latitude_longitude_deg) == pytest.approx((20, *HOME_DEG))


def test_it_follows_its_own_autopilot_through_a_reboot_and_a_silence():
    port = free_port()
    with (
        listening(f"udpin:127.0.0.1:{port}") as link,
        on_udp(port, lambda _: (0, 0, 0), system_id=2) as other,
    ):
        wait_for(lambda: "heard 2/1" in link.fault())
        assert link.pose_at(time.monotonic_ns()) is None
        with on_udp(port, spinning) as autopilot:
            assert_follows(link)
            autopilot.reboot()
            wait_for(lambda: link.reboots)
            assert_follows(link)
            autopilot.silent = True
            wait_for(lambda: "stale" in link.fault(), 1)
            assert link.pose_at(time.monotonic_ns()) is None
    assert not other.heard
    assert {one.get_type() for one in autopilot.heard} == {"HEARTBEAT", "TIMESYNC", "COMMAND_LONG"}
    commands = {one.command for one in autopilot.heard if one.get_type() == "COMMAND_LONG"}
    assert commands == {mavlink.MAV_CMD_SET_MESSAGE_INTERVAL}
    beat = next(one for one in autopilot.heard if one.get_type() == "HEARTBEAT")
    assert (beat.type, beat.autopilot, beat.get_srcComponent()) == (18, 8, 191)


def test_a_serial_line_that_is_plugged_in_late(tmp_path):
    far_end, near_end = pty.openpty()
    with listening(str(tmp_path / "tty")) as link:
        wait_for(lambda: "No such file" in link.fault())
        (tmp_path / "tty").symlink_to(os.ttyname(near_end))
        wait_for(lambda: "no attitude" in link.fault())
        os.write(far_end, b"boot noise \xfd\x05")
        with closing(Autopilot(far_end, spinning)):
            assert_follows(link)
    with pytest.raises(ConfigError, match="no known kind"):
        TelemetryLink("14550", 0, 1, 1, 50)


@pytest.mark.parametrize("dialect", [mavlink, mavlink1])
def test_a_log_with_others_damage_and_a_reboot(tmp_path, dialect):
    level = {"angles": lambda _: (0, 0, 0), "dialect": dialect, "boot_s": 7}
    records = zip(
        log_of(2, system=2, **level),
        log_of(2, component=154, **level),
        log_of(2, dialect=dialect),
        strict=True,
    )
    content = b"".join(b"".join(three) for three in records)
    content = (
        content[:5000] + content[5021:] + b"".join(log_of(2, dialect=dialect, boot_s=4, at_s=9))
    )
    (tmp_path / "flight.tlog").write_bytes(content[:-9])
    for offset_s in (0, 0.25):
        log = TelemetryLog(tmp_path / "flight.tlog", None, 1, offset_s)
        for time_s in (0, 0.013, 0.77, 1.6, 9.5):
            pose = log.pose_at(round(time_s * 1e9))
            assert error_deg(pose, spinning(time_s + offset_s)) < 0.02
            assert (pose.height_m, pose.latitude_longitude_deg) == (
                pytest.approx(10 + time_s + offset_s),
                None,
            )
        assert [log.pose_at(time_s * 10**9) for time_s in (-1, 5, 12)] == [None] * 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"time,roll\n0,1\n", "no autopilot's attitude"),
        (b"".join(log_of(1, system=3) + log_of(1, system=4)), "systems 3, 4"),
    ],
    ids=["text", "two vehicles"],
)
def test_logs_that_cannot_be_used(tmp_path, content, cause):
    (tmp_path / "flight.tlog").write_bytes(content)
    with pytest.raises(SourceError, match=cause):
        TelemetryLog(tmp_path / "flight.tlog", None, 1, 0)


def test_a_link_that_backs_up_gives_stale_poses_or_none():
    clock, ms = BootClock(), 10**6
    for now_ms in range(1000, 400_000, 250):
        queue_ms = 5 if now_ms < 5000 else 2500
        clock.add_exchange((now_ms - queue_ms - 5) * ms, (now_ms - queue_ms) * ms, now_ms * ms)
        clock.add_arrival((now_ms - queue_ms) * ms, now_ms * ms)
        assert clock.boot_ns == 0 or (now_ms > 200_000 and clock.boot_ns is None)
    assert clock.boot_ns is None


def test_trimmed_angles_are_not_mixed_with_quaternions():
    history = PoseHistory()
    for time_ms in range(0, 1000, 10):
        history.add(mavlink.MAVLink_attitude_quaternion_message(time_ms, 1, 0, 0, 0, 0, 0, 0))
        history.add(mavlink.MAVLink_attitude_message(time_ms + 3, 0, -0.05, 0, 0, 0, 0))
    assert all(error_deg(history.pose_at(time_ms), (0, 0, 0)) < 1e-6 for time_ms in (503, 1050))


def test_a_refused_rate_is_lowered_and_then_left_alone():
    request, rate_hz, asked = RateRequest(), 0.0, []
    for _ in range(20):
        if wish_hz := request.next_hz(rate_hz, 100):
            asked.append(wish_hz)
            rate_hz = wish_hz if wish_hz <= 40 else rate_hz
    assert asked == [100, 100, 40]
    deaf = RateRequest()
    assert sum(bool(deaf.next_hz(0, 100)) for _ in range(60)) == 7
