"""The card inside a model file: TFLite metadata, ONNX metadata, or a member of an `.npz`.

Reading touches only the metadata and imports no format's full schema, since every start waits for it.
"""

from pathlib import Path

from tapedge.card.form import Card
from tapedge.errors import ModelError
from tapedge.graph.modelfile import format_of, naming, read_model_bytes

KEY = "tapedge.card"


def read_card(model: Path | bytes) -> Card | None:
    """None for a model that has no card."""
    content = model if isinstance(model, bytes) else read_model_bytes(model)
    with naming("the model" if isinstance(model, bytes) else model):
        text = stored_card_text(content)
        return Card.from_json(text) if text else None


def with_card(model: bytes, card: Card) -> bytes:
    """A copy of the file's content, with this card in place of any other."""
    match format_of(model):
        case "tflite":
            from tapedge.graph.formats import tflite

            return tflite.with_metadata(model, KEY, card.to_json())
        case "onnx":
            from tapedge.graph.formats import onnx

            return onnx.with_metadata(model, KEY, card.to_json())
    from tapedge.graph.formats.npz import npz_bytes, read_npz

    return npz_bytes(read_npz(model)[0], card.to_json())


def stored_card_text(model: bytes) -> bytes:
    if (kind := format_of(model)) == "npz":
        from tapedge.graph.formats.npz import read_npz

        return read_npz(model)[1]
    try:
        return _from_tflite(model) if kind == "tflite" else _from_onnx(model)
    except Exception as error:  # flatbuffers and protobuf share no error family
        raise ModelError("it is damaged or cut short") from error


def _from_tflite(model: bytes) -> bytes:
    from flatbuffers import number_types
    from flatbuffers.table import Table

    def tables(parent: Table, slot: int) -> range:
        field = parent.Offset(4 + 2 * slot)
        return (
            range(parent.Vector(field), parent.Vector(field) + 4 * parent.VectorLen(field), 4)
            if field
            else range(0)
        )

    def first_field(table: Table) -> bytes:
        return bytes(table.String(table.Pos + field)) if (field := table.Offset(4)) else b""

    root = Table(model, int.from_bytes(model[:4], "little"))
    buffers, metadata = tables(root, 4), tables(root, 6)  # Model.buffers and Model.metadata in the schema
    for at in metadata[:1000]:
        entry = Table(model, root.Indirect(at))
        if first_field(entry) == KEY.encode():
            index = entry.GetSlot(6, 0, number_types.Uint32Flags)
            return first_field(Table(model, root.Indirect(buffers[index])))
    return b""


def _from_onnx(model: bytes) -> bytes:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    def fields(message: bytes) -> list[tuple[int, bytes]]:
        return [(field.field_number, field.data) for field in UnknownFieldSet(Empty.FromString(message))]

    # ModelProto.metadata_props, whose entries hold a key and a value
    entries = [dict(fields(data)) for number, data in fields(model) if number == 14]
    return next((bytes(memoryview(entry[2])) for entry in entries if entry.get(1) == KEY.encode()), b"")
