"""The networks that a configuration asks for."""

from ringsight.errors import ConfigError
from ringsight.service.analysis import Analysis
from ringsight.service.config import Config
from ringsight.service.detecting import Detecting
from ringsight.service.labelling import Labelling


def load_analyses(config: Config) -> list[Analysis]:
    if not config.has_model:
        raise ConfigError(
            "there is no model; pass --detector or --segmenter, or set model under [detector]"
        )
    analyses: list[Analysis] = [Detecting(config.detector)] if config.detector.model else []
    return [*analyses, Labelling(config.segmenter)] if config.segmenter.model else analyses
