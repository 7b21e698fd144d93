"""From a configuration to a pipeline."""

import logging

import cv2

from ringsight.arrays import Size
from ringsight.capture.frame import Frame
from ringsight.capture.images import read_image
from ringsight.compute.cpu_sampler import unfold_once
from ringsight.errors import ConfigError
from ringsight.geometry.mounts import Mount
from ringsight.lensfiles.load import load_lens
from ringsight.perception.backends import open_engine
from ringsight.perception.checkpoints import load_model
from ringsight.perception.detector import Detector
from ringsight.perception.model import Model
from ringsight.perception.pipeline import Pipeline
from ringsight.service.config import CameraConfig, DetectorConfig
from ringsight.views.planner import Planner, ViewChoice
from ringsight.views.rig import Rig
from ringsight.views.tiles import Tile

_log = logging.getLogger(__name__)


def build_rig(config: CameraConfig) -> Rig:
    lens = None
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
        lens_name=f"lens file {config.lens}",
    )


def input_size(
    model: Model, planner: Planner, config: DetectorConfig, *, nominal: bool = False
) -> Size:
    natural = model.nominal_size
    if not (model.is_engine or nominal):
        natural = planner.natural_size(max(natural), model.stride)
    return model.check_size(config.input_size or model.fixed_size or natural)


def build_pipeline(
    rig: Rig, config: DetectorConfig, first: Frame, *, sizes_vary: bool = False
) -> Pipeline:
    """The first frame settles the input size, and is what a new engine is checked on."""
    if config.model is None:
        raise ConfigError("there is no model; pass --detector, or set model under [detector]")
    planner = rig.planner_for(first)
    model = load_model(config.model)
    size_px = input_size(model, planner, config, nominal=sizes_vary and rig.lens is None)
    engine = open_engine(
        model,
        size_px,
        config.backend,
        config.precision,
        pictures=lambda size_px: [unfold_once(first, planner.layout(size_px))],
        least_score=config.score_threshold,
    )
    pipeline = Pipeline(rig, Detector(model, engine, config.filters))
    if config.input_size not in (None, pipeline.detector.size_px):
        raise ConfigError(f"{config.model} was built for another size; leave out the input size")
    pipeline.follow(first)
    kinds = " + ".join(view.kind for view in pipeline.detector.layout.views)
    _log.info("running on %s, at %dx%d: %s", engine.name, *pipeline.detector.size_px, kinds)
    if rig.lens is not None:
        _log.info("bearings are for a camera with %s", rig.mount)
    return pipeline
