"""Fills the wire's messages from the pipeline's results."""

import numpy as np

from ringsight.capture.frame import Frame
from ringsight.perception.detections import Detections
from ringsight.perception.pipeline import Result, Status
from ringsight.views.layout import Layout
from ringsight.wire import ringsight_pb2 as pb


def header_for(frame: Frame, status: Status) -> pb.Header:
    return pb.Header(
        status=f"STATUS_{status.name}",
        captured_ns=frame.captured_ns,
        time_source=f"TIME_SOURCE_{frame.time_source.name}",
    )


def detection_list(
    camera: str, index: int, frame: Frame, result: Result, labels: tuple[str, ...]
) -> pb.DetectionList:
    message = pb.DetectionList(
        header=header_for(frame, result.status),
        camera=camera,
        frame=index,
        image_width=frame.size_px[0],
        image_height=frame.size_px[1],
        truncated=result.truncated,
    )
    if len(result.detections):
        _add_detections(message, result.detections, labels)
    return message


def _add_detections(message: pb.DetectionList, found: Detections, labels: tuple[str, ...]) -> None:
    outlines = found.outlines_px
    rings = np.searchsorted(outlines.ring_owners, np.arange(len(found) + 1)).tolist()
    points = [*outlines.owner_starts().tolist(), len(outlines.points)]
    ring_sizes = outlines.ring_sizes.tolist()
    pixels = outlines.points.astype("<f4")
    columns = (found.class_ids, found.scores, found.centers_px, found.boxes_xyxy)
    for i, (class_id, score, center, box) in enumerate(
        zip(*(c.tolist() for c in columns), strict=True)
    ):
        one = message.detections.add(
            label=labels[class_id] if labels else str(class_id),
            class_id=class_id,
            score=score,
            center_px=center,
            box_px=box,
        )
        one.mask.ring_sizes.extend(ring_sizes[rings[i] : rings[i + 1]])
        one.mask.points_px = pixels[points[i] : points[i + 1]].tobytes()
    if (sphere := found.on_sphere) is not None:
        rays = sphere.outline_bearings.astype("<f4")
        bearings, solid_angles = sphere.bearings.tolist(), sphere.solid_angles_sr.tolist()
        for i, one in enumerate(message.detections):
            one.bearing.extend(bearings[i])
            one.solid_angle_sr = solid_angles[i]
            one.mask.bearings = rays[points[i] : points[i + 1]].tobytes()


def views_of(layout: Layout) -> list[pb.View]:
    views = []
    for view in layout.views:
        rect = view.rect
        _, bearings = view.locate(np.array([rect.middle]), layout.camera)
        views.append(
            pb.View(
                kind=view.kind,
                rect=[rect.x, rect.y, rect.width, rect.height],
                bearing=[] if bearings is None else bearings[np.isfinite(bearings)].tolist(),
            )
        )
    return views
