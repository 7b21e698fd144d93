from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATUS_UNKNOWN: _ClassVar[Status]
    STATUS_OK: _ClassVar[Status]
    STATUS_INFERENCE_FAILED: _ClassVar[Status]
    STATUS_BLIND: _ClassVar[Status]
    STATUS_DAMAGED: _ClassVar[Status]

class Origin(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ORIGIN_UNKNOWN: _ClassVar[Origin]
    ORIGIN_LIVE: _ClassVar[Origin]
    ORIGIN_REPLAY: _ClassVar[Origin]
STATUS_UNKNOWN: Status
STATUS_OK: Status
STATUS_INFERENCE_FAILED: Status
STATUS_BLIND: Status
STATUS_DAMAGED: Status
ORIGIN_UNKNOWN: Origin
ORIGIN_LIVE: Origin
ORIGIN_REPLAY: Origin

class Header(_message.Message):
    __slots__ = ("schema_version", "run_id", "sequence", "captured_ns", "published_ns", "clock_id", "status", "origin")
    SCHEMA_VERSION_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CAPTURED_NS_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_NS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    schema_version: int
    run_id: str
    sequence: int
    captured_ns: int
    published_ns: int
    clock_id: str
    status: Status
    origin: Origin
    def __init__(self, schema_version: _Optional[int] = ..., run_id: _Optional[str] = ..., sequence: _Optional[int] = ..., captured_ns: _Optional[int] = ..., published_ns: _Optional[int] = ..., clock_id: _Optional[str] = ..., status: _Optional[_Union[Status, str]] = ..., origin: _Optional[_Union[Origin, str]] = ...) -> None: ...

class Mask(_message.Message):
    __slots__ = ("ring_sizes", "points_px", "bearings")
    RING_SIZES_FIELD_NUMBER: _ClassVar[int]
    POINTS_PX_FIELD_NUMBER: _ClassVar[int]
    BEARINGS_FIELD_NUMBER: _ClassVar[int]
    ring_sizes: _containers.RepeatedScalarFieldContainer[int]
    points_px: bytes
    bearings: bytes
    def __init__(self, ring_sizes: _Optional[_Iterable[int]] = ..., points_px: _Optional[bytes] = ..., bearings: _Optional[bytes] = ...) -> None: ...

class Detection(_message.Message):
    __slots__ = ("label", "class_id", "score", "center_px", "box_px", "bearing", "solid_angle_sr", "mask")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CLASS_ID_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    CENTER_PX_FIELD_NUMBER: _ClassVar[int]
    BOX_PX_FIELD_NUMBER: _ClassVar[int]
    BEARING_FIELD_NUMBER: _ClassVar[int]
    SOLID_ANGLE_SR_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    label: str
    class_id: int
    score: float
    center_px: _containers.RepeatedScalarFieldContainer[float]
    box_px: _containers.RepeatedScalarFieldContainer[float]
    bearing: _containers.RepeatedScalarFieldContainer[float]
    solid_angle_sr: float
    mask: Mask
    def __init__(self, label: _Optional[str] = ..., class_id: _Optional[int] = ..., score: _Optional[float] = ..., center_px: _Optional[_Iterable[float]] = ..., box_px: _Optional[_Iterable[float]] = ..., bearing: _Optional[_Iterable[float]] = ..., solid_angle_sr: _Optional[float] = ..., mask: _Optional[_Union[Mask, _Mapping]] = ...) -> None: ...

class DetectionList(_message.Message):
    __slots__ = ("header", "camera", "frame", "image_width", "image_height", "detections", "truncated", "media_ns")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    IMAGE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    IMAGE_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    DETECTIONS_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    MEDIA_NS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    camera: str
    frame: int
    image_width: int
    image_height: int
    detections: _containers.RepeatedCompositeFieldContainer[Detection]
    truncated: bool
    media_ns: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., camera: _Optional[str] = ..., frame: _Optional[int] = ..., image_width: _Optional[int] = ..., image_height: _Optional[int] = ..., detections: _Optional[_Iterable[_Union[Detection, _Mapping]]] = ..., truncated: bool = ..., media_ns: _Optional[int] = ...) -> None: ...

class View(_message.Message):
    __slots__ = ("kind", "rect", "bearing")
    KIND_FIELD_NUMBER: _ClassVar[int]
    RECT_FIELD_NUMBER: _ClassVar[int]
    BEARING_FIELD_NUMBER: _ClassVar[int]
    kind: str
    rect: _containers.RepeatedScalarFieldContainer[int]
    bearing: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, kind: _Optional[str] = ..., rect: _Optional[_Iterable[int]] = ..., bearing: _Optional[_Iterable[float]] = ...) -> None: ...

class CameraInfo(_message.Message):
    __slots__ = ("name", "lens_sha256", "views")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LENS_SHA256_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    name: str
    lens_sha256: str
    views: _containers.RepeatedCompositeFieldContainer[View]
    def __init__(self, name: _Optional[str] = ..., lens_sha256: _Optional[str] = ..., views: _Optional[_Iterable[_Union[View, _Mapping]]] = ...) -> None: ...

class Info(_message.Message):
    __slots__ = ("header", "backend", "model_sha256", "labels", "cameras")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    MODEL_SHA256_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CAMERAS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    backend: str
    model_sha256: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    cameras: _containers.RepeatedCompositeFieldContainer[CameraInfo]
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., backend: _Optional[str] = ..., model_sha256: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., cameras: _Optional[_Iterable[_Union[CameraInfo, _Mapping]]] = ...) -> None: ...
