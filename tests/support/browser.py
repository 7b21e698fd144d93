"""Headless Chromium, driven over its DevTools pipe."""

import base64
import json
import os
import shutil
import subprocess
from contextlib import contextmanager

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    "--window-size=1400,1000",
]


class Page:
    def __init__(self, process, url):
        self._process, self._unread, self._count, self._session = process, b"", 0, {}
        target = self._call("Target.createTarget", url=url)
        self._session = self._call("Target.attachToTarget", flatten=True, **target)

    def _call(self, method, **params):
        self._count += 1
        request = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            while b"\0" not in self._unread:
                more = self._process.stdout.read1()
                assert more, "the browser has ended"
                self._unread += more
            answer, _, self._unread = self._unread.partition(b"\0")
            if (fields := json.loads(answer)).get("id") == self._count:
                return fields.get("result", {})

    def evaluate(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        return answer.get("result", {}).get("value")

    @property
    def text(self):
        """What a person sees."""
        return self.evaluate("document.body.innerText") or ""

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])


@contextmanager
def browsing(url, profile):
    flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # It reads descriptor 3 and writes 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null', "-", shutil.which("chromium"), *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Page(process, url)
        finally:
            process.terminate()
