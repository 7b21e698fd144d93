"""The demo's subscriber. It uses a `Client` as autopilot code would."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ringsight import bundled
from ringsight.errors import ServiceError, Unavailable
from ringsight.wire.client import Client
from ringsight.wire.formatting import describe_result
from ringsight_simulation.demo.journal import Journal
from ringsight_simulation.demo.service import RunningService

MAX_AGE_S = 1.0  # even for a slow, busy CPU; an aircraft would allow far less
_LONGEST_START_S = 40
_LINE_EVERY_S = 0.5
_WORDS_A_LINE = 4


@dataclass
class Heard:
    seconds: float = 0.0
    ages_s: list[float] = field(default_factory=list)  # of each result, as it arrived
    holds: Counter[str] = field(default_factory=Counter)
    in_step: bool = False  # frame numbers are known to have followed the clip through the lap


def listen(
    service: RunningService, journal: Journal, seconds: float, say: Callable[[str], None]
) -> Heard:
    heard, has_checked_step = Heard(), False
    with Client(service.endpoint, max_age_s=MAX_AGE_S) as eyes:
        _await_start(eyes, service, journal)
        started_s = line_due_s = time.monotonic()
        while (now_s := time.monotonic()) < started_s + seconds:
            try:
                seen = eyes.next(bundled.CAMERA, timeout_s=MAX_AGE_S)
            except Unavailable as why:
                service.require_alive()
                heard.holds[why.reason] += 1
                say(f"  hold: {why}")
            else:
                heard.ages_s.append(seen.age_s)
                if now_s >= line_due_s:
                    line_due_s = now_s + _LINE_EVERY_S
                    words = " ".join(describe_result(seen)[:_WORDS_A_LINE])
                    say(f"  #{seen.frame:<4}{heard.ages_s[-1] * 1e3:4.0f} ms  {words}")
            journal.catch_up()
            if journal.has_lap and not has_checked_step:
                heard.in_step, has_checked_step = _is_in_step(eyes), True
        heard.seconds = now_s - started_s
        if not has_checked_step:
            heard.in_step = _is_in_step(eyes)
    if not heard.ages_s:
        raise ServiceError(
            f"no result was under {MAX_AGE_S:g} s old; try again on a quieter machine"
        )
    return heard


def _await_start(eyes: Client, service: RunningService, journal: Journal) -> None:
    deadline_s = time.monotonic() + _LONGEST_START_S
    with suppress(Unavailable):
        eyes.health(timeout_s=0)  # subscribes, so that asking later takes no time
    while True:
        service.require_alive()
        journal.catch_up()
        try:
            eyes.next(bundled.CAMERA, timeout_s=0.1)
        except Unavailable as why:
            if time.monotonic() > deadline_s:
                raise ServiceError(
                    f"the service did not start ({why}); try ringsight check {bundled.CONFIG}"
                ) from None
        else:
            if journal.lap:
                return


def _is_in_step(eyes: Client) -> bool:
    """A stalled source is opened anew: the clip starts again, and the count of frames does not."""
    try:
        return not any(camera.reconnects for camera in eyes.health().cameras)
    except Unavailable:
        return False
