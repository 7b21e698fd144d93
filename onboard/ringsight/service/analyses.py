"""The networks that a configuration asks for."""

from ringsight.service.analysis import Analysis
from ringsight.service.config import Config
from ringsight.service.detecting import Detecting


def load_analyses(config: Config) -> list[Analysis]:
    return [Detecting(config.detector)]
