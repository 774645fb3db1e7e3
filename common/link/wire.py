"""Flower records as packets, and packets as frames."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Error, MetricRecord, RecordDict
from google.protobuf.message import DecodeError

from common.config.errors import printable
from common.link import link_pb2 as pb

SERVICE = "hedgerow.link.v1.Link"
CHUNK_BYTES = 1 << 20
MAX_FRAME_BYTES = 4 << 20
MAX_BODY_BYTES = 2 << 30
FINISHED = pb.Frame(finished=True).SerializeToString()

# Failure codes that the link itself reports. Flower's own are not negative.
MALFORMED = -1
TOO_LARGE = -2

_RECORD_TYPES: dict[int, Any] = {
    pb.Record.ARRAYS: ArrayRecord,
    pb.Record.METRICS: MetricRecord,
    pb.Record.CONFIG: ConfigRecord,
}

# A frozen peer is noticed only when the ping timeout is set beside the keepalive options.
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_FRAME_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.ping_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class WireError(Exception):
    """A peer broke the framing, so nothing more on its stream can be read."""


def body_limit(model_bytes: int) -> int:
    """Room for the model twice over, so that a wrong dtype is refused as such."""
    return 2 * model_bytes + (4 << 20)


@dataclass(frozen=True)
class Packet:
    head: pb.Head
    blobs: list[bytes]

    @property
    def size(self) -> int:
        return self.head.ByteSize() + sum(map(len, self.blobs))

    def head_frame(self) -> bytes:
        return pb.Frame(head=self.head).SerializeToString()

    def chunk_frames(self) -> list[bytes]:
        body = b"".join(self.blobs)
        pieces = (body[start : start + CHUNK_BYTES] for start in range(0, len(body), CHUNK_BYTES))
        return [pb.Frame(chunk=piece).SerializeToString() for piece in pieces]

    def to_bytes(self) -> bytes:
        head = self.head.SerializeToString()
        return b"".join([len(head).to_bytes(4), head, *self.blobs])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Packet":
        end = 4 + int.from_bytes(data[:4])
        head = pb.Head.FromString(data[4:end])
        return cls(head, _cut(data, head, end))

    def within(self, limit: int) -> "Packet":
        """This packet, or a failure in its place if its head declares more than `limit` bytes."""
        if (size := sum(_blob_sizes(self.head))) <= limit:
            return self
        reason = f"the message has {size} bytes, and this model allows {limit}"
        return pack(Error(TOO_LARGE, reason), request=self.head.request)


def pack(payload: RecordDict | Error, **header: Any) -> Packet:
    packet = Packet(pb.Head(**header), [])
    if isinstance(payload, Error):
        packet.head.failure.code = payload.code
        packet.head.failure.reason = printable(payload.reason or "")
        return packet
    for name, record in payload.items():
        kind = next(kind for kind, cls in _RECORD_TYPES.items() if isinstance(record, cls))
        entries = packet.head.records.add(name=name, kind=kind).entries
        for key, value in record.items():
            items = value if isinstance(value, list) else [value]
            values = [_pack_value(item, packet.blobs) for item in items]
            entries.add(key=key, is_list=isinstance(value, list), values=values)
    return packet


def _pack_value(value: object, blobs: list[bytes]) -> pb.Value:
    match value:
        case bool():
            return pb.Value(flag=value)
        case int() if -(2**63) <= value < 2**63:
            return pb.Value(integer=value)
        case int() | float():
            return pb.Value(real=value)
        case str():
            return pb.Value(text=value)
        case bytes():
            blobs.append(value)
            return pb.Value(blob_size=len(value))
        case Array(dtype=dtype, shape=shape, stype=stype, data=data):
            blobs.append(data)
            return pb.Value(
                array=pb.ArrayInfo(dtype=dtype, shape=shape, stype=stype, size=len(data))
            )
    raise TypeError(f"A record cannot hold a {type(value).__name__}.")


def unpack(packet: Packet) -> RecordDict | Error:
    if packet.head.HasField("failure"):
        return Error(packet.head.failure.code, printable(packet.head.failure.reason))
    blobs = iter(packet.blobs)
    content = RecordDict()
    try:
        for record in packet.head.records:
            if record.name in content:
                raise ValueError("two records have one name")
            content[record.name] = _RECORD_TYPES[record.kind](_unpack_entries(record, blobs))
    except (KeyError, TypeError, ValueError) as error:
        return Error(MALFORMED, printable(f"the records are not valid: {error}"))
    return content


def _unpack_entries(record: pb.Record, blobs: Iterator[bytes]) -> Mapping[str, object]:
    entries = {}
    for entry in record.entries:
        values = [_unpack_value(value, blobs) for value in entry.values]
        if not entry.is_list and len(values) != 1:
            raise ValueError("an entry must hold one value or a list")
        entries[entry.key] = values if entry.is_list else values[0]
    return entries


def _unpack_value(value: pb.Value, blobs: Iterator[bytes]) -> object:
    kind = value.WhichOneof("kind")
    if kind == "array":
        return Array(value.array.dtype, tuple(value.array.shape), value.array.stype, next(blobs))
    return next(blobs) if kind == "blob_size" else getattr(value, kind) if kind else None


def _blob_sizes(head: pb.Head) -> list[int]:
    return [
        value.blob_size or value.array.size
        for record in head.records
        for entry in record.entries
        for value in entry.values
        if value.WhichOneof("kind") in ("blob_size", "array")
    ]


def _cut(body: bytes, head: pb.Head, start: int = 0) -> list[bytes]:
    blobs = []
    for size in _blob_sizes(head):
        blobs.append(body[start : start + size])
        start += size
    return blobs


class Assembler:
    """Joins the frames of one stream into packets. An oversized body is never buffered."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head: pb.Head | None = None
        self._chunks: list[bytes] = []
        self._missing = 0

    def feed(self, data: bytes) -> Packet | None:
        """Return a packet once it is whole, or as soon as it is known to be too large."""
        try:
            frame = pb.Frame.FromString(data)
        except DecodeError:
            raise WireError("a frame does not parse") from None
        if frame.HasField("head") and not self._missing:
            self._missing = sum(_blob_sizes(frame.head))
            if self._missing > self._limit:
                return Packet(frame.head, []).within(self._limit)
            self._head = frame.head
        elif 0 < len(chunk := frame.chunk) <= self._missing:
            self._missing -= len(chunk)
            # Only full chunks, or a trickle of tiny ones could cost far more than their size.
            if self._missing and len(chunk) != CHUNK_BYTES:
                raise WireError("a chunk is not of the agreed size")
            if self._head is not None:
                self._chunks.append(chunk)
        else:
            raise WireError("a frame is out of order")
        if self._missing or self._head is None:
            return None
        packet = Packet(self._head, _cut(b"".join(self._chunks), self._head))
        self._head, self._chunks = None, []
        return packet
