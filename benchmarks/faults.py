"""How fast the service reports and survives faults, and how old its results get in overload."""

import signal
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import CLIPS, WEIGHTS, data_folder
from ringsight.capture.footage import open_footage
from ringsight.recording.reader import find_recording
from tests.support import stream_server, timecode
from tests.support.color_model import write_color_model
from tests.support.flying import flying
from tests.support.processes import free_port
from tests.support.scenes import write_video

ROUNDS = 5
STREAMS = {
    "RTSP": ("rtsp", "{}"),
    "RTSP through GStreamer": (
        "rtsp",
        "rtspsrc location={} latency=0 protocols=tcp ! rtph264depay ! avdec_h264",
    ),
    "MPEG-TS over UDP": ("udp", "{}"),
}


def seconds_until(flight, status: str, cause=lambda: None) -> float:
    """Until a subscriber hears that status; for ok, of a frame made after the cause."""
    caused_ns = time.monotonic_ns()
    cause()
    heard = flight.wait("net", status, caused_ns)
    while status == "ok" and heard.message.header.captured_ns < caused_ns:
        heard = flight.wait("net", status, heard.at_ns + 1)
    return (heard.at_ns - caused_ns) / 1e9


def true_times_ns(results) -> np.ndarray:
    return np.array([timecode.made_ns(r.message.detections[0].center_px, r.at_ns) for r in results])


def outages(folder: Path, detector: dict, clip: Path, kind: str, source: str) -> str:
    port, told_s, resumed_s = free_port(), [], []
    cameras = {
        "cameras__net": {"source": source.format(stream_server.url(kind, port))},
        "cameras__other": {"source": clip},
    }
    with flying(folder, detector=detector, **cameras) as flight:
        began_ns = flight.wait("other", "ok").at_ns
        for index in range(ROUNDS):
            with stream_server.serving(kind, port) as server:
                resumed_s.append(seconds_until(flight, "ok"))
                time.sleep(1)
                freeze, thaw = (
                    lambda order=order: server.send_signal(order)
                    for order in (signal.SIGSTOP, signal.SIGCONT)
                )
                told_s.append(seconds_until(flight, "stalled", freeze))
                time.sleep(0.1 + 1.7 * index)
                resumed_s.append(seconds_until(flight, "ok", thaw))
                time.sleep(1)
                told_s.append(seconds_until(flight, "stalled", server.kill))
            time.sleep(index)
        stop_s = flight.stop()
    results = flight.of("net", "ok")
    errors_ms = ([r.message.header.captured_ns for r in results] - true_times_ns(results)) / 1e6
    gap_ms = np.diff([one.at_ns for one in flight.of("other", "ok", began_ns)]).max() / 1e6
    return (
        f"told within {max(told_s):.2f} s, resumed within {max(resumed_s):.2f} s; of "
        f"{len(results)} results none was dated over {errors_ms.max():.0f} ms too new or "
        f"{-min(0, errors_ms.min()):.0f} ms too old; median age "
        f"{np.median([r.age_s for r in results]) * 1e3:.0f} ms; the other camera's longest gap "
        f"{gap_ms:.0f} ms; SIGTERM {stop_s:.2f} s"
    )


def _verdict(ages_ms: np.ndarray, inference_ms: float, period_ms: float) -> str:
    return (
        f"inference {inference_ms:.0f} ms, period {period_ms:.0f} ms; 99th percentile of "
        f"{len(ages_ms)} ages {np.percentile(ages_ms, 99):.0f} ms, "
        f"limit {inference_ms + 2 * period_ms:.0f} ms"
    )


def _inference_ms(flight, camera: str) -> float:
    stages = flight.camera_health(camera).networks[0].latencies
    return sum(one.p50_ms for one in stages if one.stage in ("unfold", "network", "decode"))


def stream_overload(folder: Path, detector: dict, kind: str, source: str) -> str:
    """The network is slowed to three periods; ages are from the pictures' own time codes."""
    port, period_ms = free_port(), timecode.PERIOD_NS / 1e6
    camera = {"source": source.format(stream_server.url(kind, port))}
    faults = {"slow_s": 3 * period_ms / 1e3}
    with (
        stream_server.serving(kind, port),
        flying(folder, faults=faults, detector=detector, cameras__net=camera) as flight,
    ):
        flight.wait("net", "ok", count=150, timeout_s=60)
        inference_ms = _inference_ms(flight, "net")
    results = flight.of("net", "ok")[1:]
    ages_ms = ([one.at_ns for one in results] - true_times_ns(results)) / 1e6
    return _verdict(ages_ms, inference_ms, period_ms)


def real_overload(folder: Path) -> str:
    """YOLOv8n-seg, with a file whose frames come three times as fast as it runs."""
    data, ring = data_folder(), CLIPS["street_ring"]
    pictures = [frame.to_bgr() for frame in open_footage(data / "clips/street_ring.mp4")]
    camera = {"source": folder / "ring.mp4", "lens": data / "clips" / ring.lens, "mount": "down"}
    detector = {"model": data / WEIGHTS, "input_size": "2816x576"}
    inference_ms = 120.0
    for count in (20, 200):  # the first run only finds the model's time
        period_ms = round(inference_ms / 3)
        times_ms = [period_ms * index for index in range(len(pictures))]
        write_video(
            camera["source"], pictures, times_ms=times_ms, crf="23", g="50", preset="veryfast"
        )
        with flying(folder, detector=detector, cameras__ring=camera) as flight:
            flight.wait("ring", "ok", count=count, timeout_s=300)
            inference_ms = _inference_ms(flight, "ring")
    ages_ms = np.array([one.age_s * 1e3 for one in flight.of("ring", "ok")[1:]])
    return _verdict(ages_ms, inference_ms, period_ms)


def lost_at_kill_s(folder: Path, detector: dict, clip: Path, index: int) -> float:
    record = {"folder": f"killed{index}", "frames": True}
    with flying(folder, detector=detector, cameras__a={"source": clip}, record=record) as flight:
        flight.wait("a", "ok", count=20 + 3 * index)
        killed_ns = time.monotonic_ns()
    messages = find_recording(folder / record["folder"]).messages(warn=False)
    return (
        killed_ns - max(m.header.published_ns for t, m in messages if t == "detections/a")
    ) / 1e9


def main() -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        detector = {"model": write_color_model(folder / "colors.onnx"), "input_size": "320x256"}
        clip = write_video(folder / "clip.mp4", [timecode.picture(tick) for tick in range(32)])
        for name, stream in STREAMS.items():
            print(f"{name}: {outages(folder, detector, clip, *stream)}", flush=True)
            print(f"{name} in overload: {stream_overload(folder, detector, *stream)}", flush=True)
        print(f"A file in overload: {real_overload(folder)}")
        lost_s = max(lost_at_kill_s(folder, detector, clip, index) for index in range(ROUNDS))
        print(f"kill -9: the recording lacks at most {lost_s:.2f} s")


if __name__ == "__main__":
    main()
