"""The records on a node's gateway socket, as docs/gateway.md describes them."""

import asyncio
import struct
import time
from dataclasses import dataclass
from enum import IntEnum

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

VERSION = 1
MAX_RECORD_BYTES = 18 * 1024
MAX_DATA_BYTES = 17 * 1024


class Event(IntEnum):
    HELLO = 0x01
    REGISTERED = 0x02
    REFUSED = 0x03
    OPENED = 0x04
    MESSAGE = 0x05
    CLOSED = 0x06
    PAUSE = 0x07
    RESUME = 0x08
    MOVED = 0x09


class Command(IntEnum):
    REGISTER = 0x81
    SEND = 0x83
    DENY = 0x85
    PAUSED = 0x86


@dataclass
class Fields:
    """Takes fields from the front of a record."""

    rest: bytes

    def take(self, count: int) -> bytes:
        if len(self.rest) < count:
            raise ConnectionError("the node has sent a record that is cut short")
        field, self.rest = self.rest[:count], self.rest[count:]
        return field

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def counted(self) -> bytes:
        return self.take(self.number(2))


def counted(field: bytes) -> bytes:
    return struct.pack(">H", len(field)) + field


class Link:
    """One connection to a node."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self._reader, self._writer = reader, writer
        self._node = self._network = b""

    async def greet(self) -> None:
        kind, fields = await self.receive()
        if kind != Event.HELLO or fields.number(1) != VERSION:
            raise ValueError("this is not a gateway socket of a version that is known")
        self._node, self._network = fields.take(32), fields.counted()

    async def receive(self) -> tuple[int, Fields]:
        """Takes on no more work while the node is not taking the answers."""
        await self._writer.drain()
        length = int.from_bytes(await self._reader.readexactly(4))
        if length > MAX_RECORD_BYTES:
            raise ValueError("this is not a gateway socket")
        fields = Fields(await self._reader.readexactly(length))
        return fields.number(1), fields

    def register(self, key: Ed25519PrivateKey, name: str, lifetime_s: int) -> None:
        """The node gets a grant that expires, and never the key."""
        expires_ms = int((time.time() + lifetime_s) * 1000)
        terms = (
            key.public_key().public_bytes_raw() + self._node + expires_ms.to_bytes(8)
        )
        signature = key.sign(b"iacp/1 hosting\0" + self._network + b"\0" + terms)
        self._put(Command.REGISTER, terms + signature + counted(name.encode()))

    def send(self, session: int, payload: bytes) -> None:
        self._put(Command.SEND, session.to_bytes(8) + counted(b"") + counted(payload))

    def deny(self, session: int) -> None:
        self._put(Command.DENY, session.to_bytes(8))

    def paused(self, agent: bytes) -> None:
        self._put(Command.PAUSED, agent)

    def close(self) -> None:
        self._writer.close()

    def _put(self, command: Command, fields: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(struct.pack(">IB", 1 + len(fields), command) + fields)
