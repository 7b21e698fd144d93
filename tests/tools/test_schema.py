from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_tools import protoc

import ringsight
from ringsight.wire import ringsight_pb2


def test_the_generated_code_is_that_of_the_schema(tmp_path):
    root, output = Path(ringsight.__file__).parents[1], tmp_path / "schema.bin"
    assert protoc.main(["", f"-I{root}", f"-o{output}", "ringsight/wire/ringsight.proto"]) == 0
    (compiled,) = FileDescriptorSet.FromString(output.read_bytes()).file
    for message in compiled.message_type:
        for field in (f for kind in (message, *message.nested_type) for f in kind.field):
            field.ClearField("json_name")
    assert compiled == FileDescriptorProto.FromString(ringsight_pb2.DESCRIPTOR.serialized_pb)
