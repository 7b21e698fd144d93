"""Publishes results over ZeroMQ."""

from ringsight.outputs.messages import to_message
from ringsight.pipeline.result import Result
from ringsight.wire.framing import DETECTIONS_PREFIX, SEGMENTS_PREFIX
from ringsight.wire.publisher import Publisher

_TOPIC_PREFIXES = {"detector": DETECTIONS_PREFIX, "segmenter": SEGMENTS_PREFIX}


class ZmqSink:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher

    def send(self, result: Result) -> None:
        topic = _TOPIC_PREFIXES[result.network.role] + result.camera
        self._publisher.send(topic, to_message(result))

    def close(self) -> None:
        """Leaves the publisher to its owner, who also sends health and info on it."""
