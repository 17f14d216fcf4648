"""Ask one node where an agent is: python3 client.py HOST:PORT EID [NETWORK]

One open answer is not a confirmed resolve: the signature shows who wrote the record,
but not that it is the newest. See "Resolving" and "Signatures" in ../protocol.md.
"""

import json
import os
import socket
import struct
import sys
import time
from hashlib import sha256
from io import BytesIO
from ipaddress import IPv6Address

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

PING, FIND_VALUE, NODES, ERROR = 0x3E, 0x80, 0x3B, 0xFF


def bind(purpose: str, network: str, content: bytes = b"") -> bytes:
    return f"iacp/1 {purpose}\0{network}\0".encode() + content


def ask(udp: socket.socket, network: str, request: int, body: bytes = b"") -> bytes:
    tag_and_id = sha256(bind("network", network)).digest()[:4] + os.urandom(8)
    header = bytes([1, request, 0, 0]) + tag_and_id + bytes(16)
    for _ in range(5):
        udp.send((header + body).ljust(1232, b"\0"))  # Full padding needs no token.
        try:
            while (reply := udp.recv(1232))[2:16] != header[2:16]:
                pass  # A late reply to an earlier request.
        except TimeoutError:
            continue
        if reply[1] == ERROR:
            (reason,) = struct.unpack("B", reply[32:33])
            sys.exit(f"the node sent error {reason}: see Errors in protocol.md")
        if reply[1] == NODES:
            sys.exit("the node is not a replica of this agent: ask another")
        return reply[32:]
    sys.exit("the node does not answer")


def read_record(record: bytes, agent: bytes, network: str) -> dict[str, object]:
    read = (stream := BytesIO(record)).read
    form, hosted, eid, generation, expiry, flags = struct.unpack(">BB32sQQB", read(51))
    locator = None
    if flags & 1:
        packed, port = struct.unpack(">16sH", read(18))
        ip = IPv6Address(packed)
        locator = f"{ip.ipv4_mapped or f'[{ip}]'}:{port}"
    read(32 if flags & 2 else 0)  # The application digest.
    (count,) = struct.unpack("B", read(1))
    uris = [read(*struct.unpack(">H", read(2))).decode("ascii") for _ in range(count)]
    signers = {"locator": eid} | ({"locator host": read(32)} if hosted else {})
    signed = record[: stream.tell()]
    for purpose, signer in signers.items():
        key = Ed25519PublicKey.from_public_bytes(signer)
        key.verify(read(64), bind(purpose, network, signed))
    if form not in (0x15, 0x16, 0x17) or hosted > 1 or flags > 3 or len(read()) != 8:
        sys.exit("the record is malformed")
    if eid != agent:
        sys.exit("the record belongs to another agent")
    if expiry <= time.time() * 1000:
        sys.exit("not found: the record has expired")
    if not locator and not uris:
        sys.exit("not found: the agent has unpublished")
    return {"locator": locator, "endpoints": uris, "generation": generation}


def main(via: str, eid: str, network: str = "default") -> None:
    host, _, port = via.rpartition(":")
    if len(agent := bytes.fromhex(eid)) != 32 or not 0 < int(port) < 65536:
        sys.exit("expected HOST:PORT and an EID of 64 hex digits")
    found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(found[0], socket.SOCK_DGRAM) as udp:
        udp.settimeout(1)
        udp.connect(found[4])
        node = ask(udp, network, PING)[:32]
        value = ask(udp, network, FIND_VALUE, b"\1" + sha256(agent).digest())
    if (count := struct.unpack(">IB", value[:5])[1]) != 1:
        sys.exit("the node reports a conflict" if count else "not found at this node")
    record = value[8 : 8 + struct.unpack(">BH", value[5:8])[1]]
    print(json.dumps({"node": node.hex()} | read_record(record, agent, network)))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except InvalidSignature:
        sys.exit("the record has a bad signature")
    except (OSError, ValueError, struct.error) as error:
        sys.exit(f"bad input or reply: {error}")
