"""The networks that a configuration asks for."""

from ringsight.config import Config
from ringsight.errors import ConfigError
from ringsight.service.analysis import Analysis
from ringsight.service.detecting import Detecting
from ringsight.service.labelling import Labelling
from ringsight.telemetry.pose import NO_POSES, Poses


def load_analyses(config: Config, poses: Poses = NO_POSES) -> list[Analysis]:
    if not config.has_model:
        raise ConfigError(
            "there is no model; pass --detector or --segmenter, or set model under [detector]"
        )
    analyses: list[Analysis] = []
    if config.detector.model:
        analyses.append(Detecting(config.detector, poses, config.telemetry))
    if config.segmenter.model:
        analyses.append(Labelling(config.segmenter, poses))
    return analyses
