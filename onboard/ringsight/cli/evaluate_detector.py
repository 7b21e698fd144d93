"""`ringsight evaluate`, for a detector."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ringsight.cli.data_options import camera_for, reading_from
from ringsight.cli.settings import config_from

_log = logging.getLogger(__name__)
_COLUMNS = {
    "objects": "objects",
    "box_precision": "box P",
    "box_recall": "box R",
    "box_map50": "box mAP50",
    "box_map50_95": "50-95",
    "mask_map50": "mask mAP50",
    "mask_map50_95": "50-95",
}


def report(options: argparse.Namespace) -> dict[str, Any]:
    from ringsight.config import build_setup, overridden
    from ringsight.networks.families import load_network
    from ringsight_training.dataset.reading import check, read_sources
    from ringsight_training.detector.evaluation import Notes, observe
    from ringsight_training.detector.metrics import scores_of
    from ringsight_training.errors import DataError
    from ringsight_training.segmenter.folders import scoring_split

    config = overridden(
        config_from(options).detector, vars(options) | {"classes": [], "track": False}
    )
    with TemporaryDirectory(prefix="ringsight-") as scratch:
        reading = reading_from(options, Path(scratch))
        reading = replace(reading, stills=True, model_names=load_network(options.model).labels)
        data = read_sources([options.data], reading)
    if not (labelled := [item for item in data.items if item.things]):
        raise DataError(f"{options.data} has no labels; make them with ringsight dataset label")
    if lacking := len(data.items) - len(labelled):
        _log.warning("%d images have no labels, and are not scored", lacking)
    split, items = scoring_split(labelled, options.split)
    sizes_px = check(replace(data, items=items)).sizes_px
    setup = build_setup(camera_for(options, data.camera))
    notes = Notes(data.names, setup.lens)
    observe(config, setup, items, data.merged, notes, sizes_vary=len(sizes_px) > 1)
    scores = scores_of(notes, config.score_threshold)
    if unknown := [name for name in notes.unknown if name in scores["by_class"]]:
        _log.warning("the model does not know %s; see --keep and --merge", ", ".join(unknown))
    return {
        "model": str(options.model),
        "split": split,
        "images": len(items),
        "labelled_by": data.labelled_by or None,
        "score_threshold": config.score_threshold,
        **scores,
    }


def table(report: dict[str, Any]) -> str:
    rings = [(f"{ring['from']} to {ring['to']}", ring) for ring in report["by_distance"]]
    width = max(len(name) for name in [*report["by_class"], "100 to 180"])

    def line(name: str, scores: dict[str, Any]) -> str:
        texts = {key: f"{scores[key]:.1f}" for key in _COLUMNS if scores[key] is not None}
        texts["objects"] = str(scores["objects"])
        cells = (texts.get(key, "-").rjust(len(title)) for key, title in _COLUMNS.items())
        return "  ".join([name.ljust(width), *cells])

    by_model = f", against labels by {report['labelled_by']}" * bool(report["labelled_by"])
    return "\n".join(
        [
            f"In per cent, on {report['images']} images ({report['split']}){by_model}. P and R are "
            f"for scores over {report['score_threshold']:g}",
            "  ".join([" " * width, *_COLUMNS.values()]),
            *(line(*row) for row in [*report["by_class"].items(), ("all", report)]),
            f"From the optical axis, in {report['distance_unit']}",
            *(line(*row) for row in rings),
        ]
    )
