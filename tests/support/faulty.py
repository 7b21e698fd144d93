"""The command line, with faults that a test switches on through the file that FAULTS names.

The file is JSON: `slow_s` and `slow_segmenter_s` lengthen each inference, `crash` makes it raise,
`slow_start_s` delays an engine's opening, `stuck` is a video whose reading blocks, `step_s`
moves the wall clock, and `impatient` shortens the waits after which something is hung.
`jitter_s` adds a random time to each inference, and `hang_after` so many, one never ends.
"""

import itertools
import json
import os
import random
import sys
import time
from pathlib import Path

from ringsight.capture import footage, live
from ringsight.cli.main import main
from ringsight.runtime.ort_engine import OrtEngine
from ringsight.service import supervisor, worker


def _fault(name):
    return json.loads(Path(os.environ["FAULTS"]).read_text()).get(name, 0)


def _install():
    run, open_engine, frames = OrtEngine.run, OrtEngine.__init__, footage.VideoFile.frames
    wall_ns, runs = time.time_ns, itertools.count()

    def faulty_run(self):
        is_segmenter = len(self.outputs) > 2
        done_s = time.monotonic() + _fault("slow_segmenter_s" if is_segmenter else "slow_s")
        done_s += random.uniform(0, _fault("jitter_s"))
        done_s += 3600 * (0 < _fault("hang_after") < next(runs))
        run(self)
        if _fault("crash"):
            raise RuntimeError("the GPU fell off the bus")
        time.sleep(max(0, done_s - time.monotonic()))

    def faulty_open(*arguments):
        time.sleep(_fault("slow_start_s"))
        open_engine(*arguments)

    def faulty_frames(self, **options):
        for frame in frames(self, **options):
            if _fault("stuck") == self.paths[0].name:
                time.sleep(3600)
            yield frame

    OrtEngine.run, OrtEngine.__init__ = faulty_run, faulty_open
    footage.VideoFile.frames = faulty_frames
    if _fault("impatient"):
        live._STUCK_S, supervisor._HUNG_S, worker._GIVE_UP_S = 0.5, 1, 2.5
    time.time_ns = lambda: wall_ns() + _fault("step_s") * 10**9
    time.time = lambda: time.time_ns() / 1e9


if __name__ == "__main__":
    _install()
    sys.exit(main())
