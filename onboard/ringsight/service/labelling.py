"""The segmenter, from its configuration to its messages."""

import logging

from ringsight.arrays import Floats
from ringsight.capture.frame import Frame
from ringsight.config import SegmenterConfig
from ringsight.perception.head import InvalidOutput
from ringsight.perception.pipeline import Status, Viewing
from ringsight.perception.segmenter import Segmenter
from ringsight.runtime.engine import Engine
from ringsight.service import messages, segmenting
from ringsight.service.analysis import Engines
from ringsight.service.world_messages import fill_pose
from ringsight.telemetry.pose import NO_POSES, Poses
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.label_planner import LabelPlanner, SegmenterInput
from ringsight.views.layout import Layout
from ringsight.views.planner import Planner, ViewChoice
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import SEGMENTS_PREFIX

_log = logging.getLogger(__name__)


class LabellingPipeline(Viewing):
    def __init__(
        self,
        setup: CameraSetup,
        segmenter: Segmenter,
        wanted: SegmenterInput,
        views: ViewChoice,
        poses: Poses,
    ) -> None:
        super().__init__(setup)
        self._poses = poses
        self._segmenter, self._wanted, self._views = segmenter, wanted, views

    @property
    def engine(self) -> Engine:
        return self._segmenter.engine

    @property
    def layout(self) -> Layout:
        return self._segmenter.layout

    def _look_through(self, planner: Planner) -> None:
        model = self._segmenter.model
        layout = segmenting.lay_out_views(model, planner.camera, self._wanted, self._views)
        # Its views do not grow as the detector's do, and only a full turn keeps most of the field.
        is_strip = LabelPlanner(planner.camera, self._views, model.domain).is_panorama
        self._segmenter.look_through(layout, levelled=is_strip and planner.is_stabilized)

    def _aim(self, level_from_body: Floats) -> None:
        self._segmenter.aim(level_from_body)

    def analyse(self, camera: str, number: int, frame: Frame) -> pb.LabelMap:
        message = pb.LabelMap(camera=camera, frame=number)
        message.image_width, message.image_height = frame.size_px
        message.header.CopyFrom(messages.header_for(frame, self._fill(message, frame)))
        return message

    def _fill(self, message: pb.LabelMap, frame: Frame) -> Status:
        if refusal := self._admit(frame, self._poses.pose_at(frame.captured_ns)):
            return refusal
        if self._blank_check.is_blank(frame):  # it would be given a class like any other picture
            return Status.BLIND
        try:
            segments = self._segmenter.segment(frame, self.watch)
        except InvalidOutput:
            return Status.INFERENCE_FAILED
        segmenting.fill_label_map(message, segments, self._segmenter.labels)
        fill_pose(message, self._poses.pose_at(frame.captured_ns))
        if (level_from_body := self.layout.camera.level_from_body) is not None:
            message.grid_from_body[:] = level_from_body.ravel().tolist()
        return Status.OK

    def describe(self, info: pb.Info, camera: pb.CameraInfo) -> None:
        info.backend = info.backend or self.engine.name
        camera.segmenter_views.extend(messages.views_of(self.layout))


class Labelling:
    name, topic_prefix = "segmenter", SEGMENTS_PREFIX

    def __init__(self, config: SegmenterConfig, poses: Poses = NO_POSES) -> None:
        self._poses = poses
        assert config.model is not None
        self._config, self.max_rate_hz = config, config.max_rate_hz
        self._model = segmenting.load_segmenter(
            config.model, config.classes, config.mean, config.std
        )
        self._engines = Engines()
        if config.input_size:
            self._model.check_size(config.input_size)

    def new_message(self) -> pb.LabelMap:
        return pb.LabelMap()

    def start(
        self, setup: CameraSetup, first: Frame, *, sizes_vary: bool = False
    ) -> LabellingPipeline:
        config, model, camera = self._config, self._model, setup.planner_for(first).camera
        views = config.views or setup.views
        nominal = sizes_vary and setup.lens is None
        wanted = segmenting.choose_input(model, camera, views, config.input_size, nominal=nominal)
        layout = segmenting.lay_out_views(model, camera, wanted, views)
        engine = self._engines.get(
            wanted,
            lambda: segmenting.open_segmenter_engine(
                model, layout, config.backend, config.precision, first
            ),
        )
        pipeline = LabellingPipeline(setup, Segmenter(model, engine), wanted, views, self._poses)
        pipeline.follow(first)
        kinds = " + ".join(view.kind for view in layout.views)
        _log.info("segmenting on %s, at %dx%d: %s", engine.name, *layout.size_px, kinds)
        return pipeline

    def describe(self, info: pb.Info) -> None:
        info.segmenter_sha256, info.segmenter_labels[:] = self._model.sha256, self._model.labels
