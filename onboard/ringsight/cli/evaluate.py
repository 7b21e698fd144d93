"""Score a model on labelled images, through the flight pipeline."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from ringsight.cli import evaluate_detector
from ringsight.cli.data_options import (
    add_data_options,
    add_merging_options,
    needs_train_extra,
    source_from,
)
from ringsight.cli.options import add_runtime_options, between

_log = logging.getLogger(__name__)
_WORST_CASES = 6


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="of either kind: .pt, .onnx or .engine")
    add("--json", action="store_true", help="print one JSON object")
    add_runtime_options(parser)
    add = add_data_options(parser).add_argument
    add("--split", choices=["test", "val", "train", "all"], help="(the first that there is)")
    add_merging_options(group := parser.add_argument_group("a detector"))
    group.add_argument(
        "--score-threshold", type=float, metavar="S", help="for precision and recall (0.25)"
    )
    add = parser.add_argument_group("a segmenter").add_argument
    add("--worst", type=Path, metavar="F", help="the picture of the worst cases (MODEL.worst.jpg)")
    add(
        "--tolerance",
        type=between(0.0, 100.0),
        metavar="PX",
        help="also each class's F1 within this distance",
    )
    add = parser.add_argument_group("another segmenter, which gives logits").add_argument
    add("--mean", type=float, nargs=3, default=(), metavar=("R", "G", "B"), help="for 0 to 1")
    add("--std", type=float, nargs=3, default=(), metavar=("R", "G", "B"))


def run(options: argparse.Namespace) -> None:
    report = scored(options)
    table = _table if "miou" in report else evaluate_detector.table
    print(json.dumps(report) if options.json else table(report))


def scored(options: argparse.Namespace) -> dict[str, Any]:
    from ringsight.networks.families import role_of

    with needs_train_extra("evaluating"):
        if not (options.mean or options.std) and role_of(options.model) == "detector":
            return evaluate_detector.report(options)
        return _report(options)


def _report(options: argparse.Namespace) -> dict[str, Any]:
    from ringsight_training.progress import with_progress
    from ringsight_training.segmenter.evaluation import score
    from ringsight_training.segmenter.folders import scoring_split
    from ringsight_training.segmenter.scored_models import open_for_scoring
    from ringsight_training.segmenter.worst_cases import check_picture_path, draw_worst_cases

    source = source_from(options)
    model, open_engine = open_for_scoring(
        options.model,
        source,
        options.mean,
        options.std,
        options.backend or "auto",
        options.precision or "fp16",
    )
    everything = source.pairs()
    split, pairs = scoring_split(everything, options.split)
    picture = options.worst or options.model.with_suffix(".worst.jpg")
    check_picture_path(picture, everything)
    scores = score(
        model, open_engine, source, with_progress(pairs, "scoring"), _WORST_CASES, options.tolerance
    )
    report = {"model": str(options.model), "split": split, **scores.as_json()}
    try:
        draw_worst_cases(scores, picture)
        report["worst_picture"] = str(picture)
    except OSError as error:  # the model's folder may be read-only, and the scores still count
        if options.worst:
            raise
        _log.warning("the worst cases are not drawn (%s); name a file with --worst", error)
    return report


def _table(report: dict[str, Any]) -> str:
    rows = [*report["iou"].items(), ("mean", report["miou"])]
    width = max(len(name) for name, _ in rows)
    lines = [
        f"IoU in per cent, on {report['images']} images ({report['split']})",
        *(f"{name:{width}}  {'absent' if iou is None else f'{iou:5.1f}'}" for name, iou in rows),
    ]
    if "f1" in report:
        each = ", ".join(f"{name} {f1:.1f}" for name, f1 in report["f1"].items() if f1 is not None)
        lines.append(f"F1 within {report['tolerance_px']:g} px: {each}")
    if "worst_picture" in report:
        lines.append(f"the worst cases are in {report['worst_picture']}")
    return "\n".join(lines)
