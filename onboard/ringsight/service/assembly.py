"""From a camera's configuration to its parts."""

import logging
import math

import cv2

from ringsight.capture.images import read_image
from ringsight.capture.source import Kind, Source
from ringsight.errors import ConfigError
from ringsight.files import sha256_of
from ringsight.geometry.lens import Lens
from ringsight.geometry.mounts import Mount
from ringsight.lensfiles.load import load_lens
from ringsight.service.config import CameraConfig
from ringsight.views.planner import ViewChoice
from ringsight.views.rig import Rig
from ringsight.views.tiles import Tile

_log = logging.getLogger(__name__)


def build_rig(config: CameraConfig, *, has_attitude: bool = False, lens: Lens | None = None) -> Rig:
    """`lens` serves a config that names no file."""
    if config.lens:
        lens = load_lens(config.lens, camera=config.lens_camera, model=config.lens_model)
    if config.field_deg and not lens:
        raise ConfigError("field_deg needs a lens; give a lens file, or use a mask")
    views: ViewChoice = config.views
    if config.tiles and config.views not in ("auto", "tiles"):
        _log.warning("the config's tiles are not used, as views is %s", config.views)
    elif config.tiles:
        views = [
            Tile.aimed(Mount(tile.yaw_deg, tile.pitch_deg, tile.roll_deg), tile.fov_deg)
            for tile in config.tiles
        ]
    return Rig(
        lens=lens,
        mount=Mount(**dict(config.mount), mirrored=config.mirrored),
        views=views,
        field_deg=config.field_deg,
        mask=read_image(config.mask, cv2.IMREAD_GRAYSCALE) if config.mask else None,
        level_rad=math.radians(config.level_deg) if has_attitude and lens else 0.0,
        lens_name=f"lens file {config.lens}",
    )


def lens_hash(config: CameraConfig) -> str:
    return sha256_of(config.lens) if config.lens else ""


def build_source(name: str, config: CameraConfig, rig: Rig) -> Source:
    if not config.source:
        raise ConfigError(f'camera {name} has no source; add one such as source = "/dev/video0"')
    source = Source(
        text=config.source,
        size_px=config.size,
        fps=config.fps,
        format=config.format,
        calibrated_px=rig.lens.size_px if rig.lens else None,
        trust_stamps=config.timestamps == "source",
        rtsp_transport=config.rtsp_transport,
        delay_s=config.delay_s,
        stall_s=config.stall_s,
        detect_frozen=config.detect_frozen,
    )
    mode_keys = {Kind.V4L2: (), Kind.CSI: ("format",)}.get(source.kind, ("size", "fps", "format"))
    for key in mode_keys:
        if getattr(config, key):
            raise ConfigError(
                f"camera {name}: a {source.kind.value} source has no {key}; remove it"
            )
    return source
