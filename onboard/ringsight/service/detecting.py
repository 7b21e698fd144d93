"""The detector, from its configuration to its messages."""

import logging

from ringsight.arrays import Size
from ringsight.capture.frame import Frame
from ringsight.config import DetectorConfig, TelemetryConfig
from ringsight.errors import ConfigError
from ringsight.perception.backends import open_engine
from ringsight.perception.checkpoints import load_model
from ringsight.perception.detector import Detector, class_ids
from ringsight.perception.model import Model
from ringsight.perception.pipeline import Pipeline, Status
from ringsight.runtime.cpu_sampler import unfold_once
from ringsight.runtime.engine import Engine
from ringsight.service import messages
from ringsight.service.analysis import Engines
from ringsight.service.world_messages import fill_pose, fill_world
from ringsight.telemetry.pose import NO_POSES, Poses
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.layout import Layout
from ringsight.views.planner import Planner
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import DETECTIONS_PREFIX
from ringsight.world.world import World

_log = logging.getLogger(__name__)


def input_size(
    model: Model, planner: Planner, config: DetectorConfig, *, nominal: bool = False
) -> Size:
    natural = model.nominal_size
    if not (model.is_engine or nominal):
        natural = planner.natural_size(max(natural), model.stride)
    return model.check_size(config.input_size or model.fixed_size or natural)


class DetectingPipeline(Pipeline):
    def __init__(self, setup: CameraSetup, detector: Detector, world: World, poses: Poses) -> None:
        super().__init__(setup, detector)
        self._world, self._poses = world, poses

    @property
    def engine(self) -> Engine:
        return self.detector.engine

    @property
    def layout(self) -> Layout:
        return self.detector.layout

    def analyse(self, camera: str, number: int, frame: Frame) -> pb.DetectionList:
        result = self.perceive(frame, self._poses.pose_at(frame.captured_ns))
        message = messages.detection_list(camera, number, frame, result, self.detector.labels)
        self.watch.lap("decode")
        # Asked again: by now the attitude that followed the capture has arrived.
        pose = self._poses.pose_at(frame.captured_ns)
        fill_pose(message, pose)
        if result.status is Status.OK:
            found = result.detections, result.faint
            placed = self._world.place(camera, self.layout, frame.captured_ns, *found, pose)
            fill_world(message, placed, pose)
            self.watch.lap("world")
        return message

    def describe(self, info: pb.Info, camera: pb.CameraInfo) -> None:
        info.backend, info.labels[:] = self.engine.name, self.detector.labels
        camera.views.extend(messages.views_of(self.layout))


class Detecting:
    name, topic_prefix = "detector", DETECTIONS_PREFIX

    def __init__(
        self,
        config: DetectorConfig,
        poses: Poses = NO_POSES,
        telemetry: TelemetryConfig | None = None,
    ) -> None:
        assert config.model is not None
        self._config, self.max_rate_hz = config, config.max_rate_hz
        self._model = load_model(config.model)
        self._engines, self._poses, ground = Engines(), poses, telemetry or TelemetryConfig()
        self._world = World(
            tracks=config.track, ground_m=ground.ground_m, height_sigma_m=ground.height_sigma_m
        )
        # What can be known without a frame is refused now, as a camera may come much later.
        if config.input_size:
            self._model.check_size(config.input_size)
        if self._model.labels:
            class_ids(self._model, self._model.labels, config.classes)

    def new_message(self) -> pb.DetectionList:
        return pb.DetectionList()

    def start(
        self, setup: CameraSetup, first: Frame, *, sizes_vary: bool = False
    ) -> DetectingPipeline:
        config, model = self._config, self._model
        planner = setup.planner_for(first)
        size_px = input_size(model, planner, config, nominal=sizes_vary and setup.lens is None)
        engine = self._engines.get(
            size_px,
            lambda: open_engine(
                model,
                size_px,
                config.backend,
                config.precision,
                pictures=lambda size_px: [unfold_once(first, planner.layout(size_px))],
            ),
        )
        pipeline = DetectingPipeline(
            setup, Detector(model, engine, config.filters), self._world, self._poses
        )
        if config.input_size not in (None, pipeline.detector.size_px):
            raise ConfigError(
                f"{config.model} was built for another size; leave out the input size"
            )
        pipeline.follow(first)
        kinds = " + ".join(view.kind for view in pipeline.layout.views)
        _log.info("running on %s, at %dx%d: %s", engine.name, *pipeline.detector.size_px, kinds)
        if setup.lens is not None:
            _log.info("bearings are for a camera with %s", setup.mount)
        if setup.level_rad and not planner.is_stabilized:
            _log.info("the views stay fixed to the body, as level ones would not hold this field")
        return pipeline

    def describe(self, info: pb.Info) -> None:
        info.model_sha256, info.labels[:] = self._model.sha256, self._model.labels
