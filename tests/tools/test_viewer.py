"""`ringsight view`, on the real service and in a real browser."""

import http.client
import shutil
import signal
import subprocess
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
import zmq

from tests.support.browser import browsing
from tests.support.color_model import RED, write_color_model
from tests.support.color_segmenter import write_color_segmenter
from tests.support.flying import flying, wait_for
from tests.support.processes import command, free_endpoint, free_port
from tests.support.scenes import KALIBR, bearing, fisheye, write_video

MARKUP = "<img src=x onerror=window.hurt=1>"
BELLY = "cards.get('belly').querySelector"  # cards are in the order of their first messages


@contextmanager
def viewing(endpoint):
    port = free_port()
    arguments = command("view", endpoint, "--port", port, "--max-age", 1)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as viewer:
        try:
            assert f"http://127.0.0.1:{port}" in viewer.stderr.readline()
            yield viewer, port
        finally:
            viewer.kill()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_shows_results_and_makes_stale_data_unmistakable(tmp_path):
    (tmp_path / "lens.yaml").write_text(KALIBR)
    pictures = [fisheye([(bearing(90 + step, -30), 9, RED)]) for step in range(6)]
    write_video(tmp_path / "clip.mp4", pictures)
    model = write_color_model(tmp_path / "m.onnx", names=str({0: MARKUP, 1: "blue"}))
    endpoint = free_endpoint()
    with (
        viewing(endpoint) as (viewer, port),
        browsing(f"http://127.0.0.1:{port}", tmp_path / "profile") as page,
    ):
        wait_for(lambda: f"NO DATA from {endpoint}" in page.text)
        with flying(
            tmp_path,
            publish={"endpoint": endpoint},
            cameras__belly={"source": "clip.mp4", "lens": "lens.yaml", "mount": "down"},
            cameras__nose={"source": "<b>absent.mp4"},
            detector={"model": model, "input_size": "640x192", "max_rate_hz": 10},
            segmenter={"model": write_color_segmenter(tmp_path / "s.onnx"), "max_rate_hz": 5},
        ) as flight:
            shown = [f"Objects: 1 {MARKUP}", "Classes: grey", "Picture of", "ONNX", "<b>absent.mp4"]
            wait_for(lambda: all(words in page.text for words in shown), 60)
            assert ("STALLED" in page.text, page.evaluate("window.hurt")) == (True, None)
            # The image's width reads 0 while each next preview loads.
            loaded = f"(image => image.complete && [image.naturalWidth])({BELLY}('img'))"
            assert wait_for(lambda: page.evaluate(loaded)) == [1024]
            # To the right, and halfway from straight down to the rim at 30 degrees up.
            plot = f"{BELLY}('canvas').getContext('2d')"
            dot = f"[...{plot}.getImageData(458, 326, 1, 1).data]"
            wait_for(lambda: page.evaluate(dot) == [255, 255, 56, 255])
            sources = page.evaluate("performance.getEntriesByType('resource').map(one => one.name)")
            assert all(source.startswith(f"http://127.0.0.1:{port}/") for source in sources)
            (tmp_path / "fresh.png").write_bytes(page.screenshot())

            for process, words in [(flight.process, "nothing fresh"), (viewer, "does not answer")]:
                process.send_signal(signal.SIGSTOP)
                wait_for(lambda words=words: words in page.text, 3)
                assert "Objects" not in page.text
                (tmp_path / "stale.png").write_bytes(page.screenshot())
                process.send_signal(signal.SIGCONT)
                wait_for(lambda: "Objects" in page.text)
    banner = cv2.imread(str(tmp_path / "stale.png"))[50:90]
    assert np.mean((banner[..., 2] > 180) & (banner[..., 1] < 60)) > 0.6


def test_previews_are_made_only_for_those_who_ask(tmp_path, detector, moving_clip):
    with (
        flying(tmp_path, detector=detector, cameras__a={"source": moving_clip}) as flight,
        zmq.Context() as context,
        context.socket(zmq.SUB) as everything,
        viewing(flight.endpoint) as (_, port),
    ):
        everything.subscribe(b"")
        everything.connect(flight.endpoint)

        def has_previews():
            while everything.poll(0):
                everything.recv()
            return any(everything.recv().startswith(b"preview/a\0") for _ in range(35))

        def get(path, host=f"localhost:{port}"):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", path, headers={"Host": host})
            answer = connection.getresponse()
            return answer.status, answer.read()

        flight.wait("a", "ok")
        assert not has_previews()
        wait_for(lambda: get("/state") and get("/preview/a")[0] == 200)
        picture = cv2.imdecode(np.frombuffer(get("/preview/a")[1], np.uint8), cv2.IMREAD_COLOR)
        assert picture.shape == (819, 1024, 3)
        assert (get("/state", host="example.com")[0], get("/feed.py")[0]) == (403, 404)
        wait_for(lambda: not has_previews(), 8)
