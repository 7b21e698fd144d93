"""Tries all that a flight will need, and says what to mend."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ringsight.capture.source import Kind, Source
from ringsight.capture.v4l2_modes import choose_mode, list_modes, opened, summary
from ringsight.config import (
    CameraConfig,
    PublishConfig,
    RecordConfig,
    build_setup,
    build_source,
    load_config,
)
from ringsight.errors import ConfigError, first_line
from ringsight.files import cache_folder
from ringsight.recording.folder import all_parts
from ringsight.service.analyses import load_analyses
from ringsight.service.analysis import Analysis
from ringsight.service.findings import Finding, Row, Verdict, tried
from ringsight.service.telemetry import build_link
from ringsight.service.trial import engines_without_a_camera, run_trial
from ringsight.telemetry.pose import NO_POSES
from ringsight.wire.publisher import Publisher

_LEAST_FREE_MB = 100


def preflight(path: Path, seconds: float, max_age_s: float) -> Iterator[Row]:
    try:
        config = load_config(path)
        config.require_cameras()
    except (ConfigError, OSError) as error:
        yield Row("config", "FAIL", str(error))
        return
    yield Row("config", "pass", f"{path}: {', '.join(config.cameras)}")
    yield tried("publishing", partial(_publishing, config.publish))
    yield tried("cache", _cache)
    if config.record:
        yield tried("recording", partial(_recording, config.record))

    try:
        link = build_link(config.telemetry)
    except ConfigError as error:
        link = None
        yield Row("telemetry", "FAIL", str(error))
    analyses: list[Analysis] = []

    def load() -> Finding:
        analyses.extend(load_analyses(config, link or NO_POSES))
        return "pass", f"the {' and the '.join(one.name for one in analyses)} can be read"

    yield tried("models", load)
    usable = {}
    for name, camera in config.cameras.items():
        yield (row := tried(f"{name}: set-up", partial(_set_up, name, camera)))
        if row.verdict != "FAIL":
            usable[name] = camera
    if analyses and usable:
        trial = config.model_copy(update={"cameras": usable, "record": None})
        yield from run_trial(trial, analyses, link, seconds, max_age_s)
    elif analyses:
        yield from engines_without_a_camera(analyses)


def _publishing(config: PublishConfig) -> Finding:
    Publisher(config.endpoint, replay=True, access=config.access).close()
    if config.open:
        return "warn", f"{config.endpoint} is open to its network; ringsight keys can close it"
    if config.secret_key and config.secret_key.stat().st_mode & 0o007:
        return "warn", f"every user can read {config.secret_key}; chmod o-rwx it"
    keys = f", for {len(config.allowed_clients)} client keys" * bool(config.secret_key)
    return "pass", f"{config.endpoint} is free{keys}"


def _try_writing(folder: Path) -> float:
    """The free MB."""
    with tempfile.TemporaryFile(dir=folder):
        return shutil.disk_usage(folder).free / 1e6


def _cache() -> Finding:
    try:
        free_mb = _try_writing(cache_folder())
    except (OSError, RuntimeError) as error:
        return "FAIL", f"{first_line(error)}; set XDG_CACHE_HOME to a writable folder"
    detail = f"{cache_folder()} has {free_mb:.0f} MB free"
    return ("pass", detail) if free_mb > _LEAST_FREE_MB else ("FAIL", f"{detail}; make room")


def _recording(config: RecordConfig) -> Finding:
    folder = config.folder
    free_mb = _try_writing(next(one for one in (folder, *folder.parents) if os.path.lexists(one)))
    used_mb = sum(part.stat().st_size for part in all_parts(folder)) / 1e6 if folder.exists() else 0
    room_mb = config.max_mb - used_mb
    detail = f"{folder} holds {used_mb:.0f} of {config.max_mb:g} MB, with {free_mb:.0f} MB free"
    if config.when_full == "stop" and room_mb < 0.01 * config.max_mb:
        return "FAIL", f"{detail}; move flights away, or raise max_mb"
    if free_mb < room_mb:
        verdict: Verdict = "FAIL" if free_mb < _LEAST_FREE_MB else "warn"
        return verdict, f"{detail}: the disk fills first; make room, or lower max_mb"
    return "pass", detail


def _set_up(name: str, camera: CameraConfig) -> Finding:
    setup = build_setup(camera)
    detail = _describe_source(build_source(name, camera, setup))
    if setup.lens is None:
        return "warn", f"{detail}. Without a lens file there are no bearings"
    return "pass", f"{detail}. The lens has {setup.mount}"


def _describe_source(source: Source) -> str:
    if source.kind is not Kind.V4L2:
        return f"{source} ({source.kind.value})"
    with opened(source) as device:
        modes = list_modes(device, source)
        return f"{source} as {choose_mode(modes, source)}, of {summary(modes)}"
