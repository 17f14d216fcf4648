#!/usr/bin/env python3
"""A FAMS-P peer on Python's ssl and PyJWT, which shares no code with iacp.

It holds one session. It offers two agents in a full sync, then announces a third and
withdraws the first. It checks each record that it gets, and prints it as a line of JSON.
It keeps no directory. Section numbers are the draft's.
"""

import argparse
import base64
import json
import socket
import ssl
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

OPEN, FULL_SYNC, UPDATE, KEEPALIVE, NOTIFICATION = range(1, 6)
ENTITY, TYPE, ENDPOINT, ORIGIN, TIMESTAMP, TTL, CAPABILITIES, FLAG, SIGNATURE = range(
    1, 10
)
EXPERIMENTAL = 224
MORE = 0x0001
HOLD_TIME = 30


def tlv(kind: int, value: bytes) -> bytes:
    return struct.pack("!BH", kind, len(value)) + value


def tlvs(data: bytes) -> Iterator[tuple[int, bytes, int, int]]:
    """Yields each type and value, and where its TLV starts and ends (6.1)."""
    start = 0
    while start < len(data):
        kind, length = struct.unpack_from("!BH", data, start)
        end = start + 3 + length
        yield kind, data[start + 3 : end], start, end
        start = end


def labels(data: bytes) -> Iterator[str]:
    while data:
        end = 2 + int.from_bytes(data[:2], "big")
        yield data[2:end].decode()
        data = data[end:]


def algorithm(certificate: x509.Certificate) -> str:
    key = certificate.public_key()
    if isinstance(key, ed25519.Ed25519PublicKey):
        return "EdDSA"
    return "ES256" if isinstance(key, ec.EllipticCurvePublicKey) else "RS256"


def require(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(problem)


class Session:
    def __init__(
        self, stream: ssl.SSLSocket, name: str, certificate: Path, key: Path
    ) -> None:
        self.stream, self.name = stream, name
        self.ours = x509.load_pem_x509_certificate(certificate.read_bytes())
        self.key = jwt.Key.load(key.read_bytes(), algorithm(self.ours))
        self.theirs = x509.load_der_x509_certificate(stream.getpeercert(True) or b"")
        self.peer = ""
        self.inbox = b""
        self.heard_at = self.spoke_at = time.monotonic()
        require(stream.selected_alpn_protocol() == "fams", "ALPN is not fams")
        stream.settimeout(1)

    def send(self, kind: int, body: bytes = b"", flags: int = 0) -> None:
        self.stream.sendall(struct.pack("!BBHI", 1, kind, flags, 8 + len(body)) + body)
        self.spoke_at = time.monotonic()

    def read(self, count: int) -> bytes:
        """Keeps the timers of 5.4 while it waits."""
        while len(self.inbox) < count:
            require(
                time.monotonic() - self.heard_at < HOLD_TIME,
                "the hold time has expired",
            )
            if self.peer and time.monotonic() - self.spoke_at > HOLD_TIME / 4:
                self.send(KEEPALIVE)
            try:
                data = self.stream.recv(65536)
            except TimeoutError:
                continue
            require(bool(data), "closed without a NOTIFICATION")
            self.inbox, self.heard_at = self.inbox + data, time.monotonic()
        taken, self.inbox = self.inbox[:count], self.inbox[count:]
        return taken

    def receive(self) -> tuple[int, int, bytes]:
        version, kind, flags, length = struct.unpack("!BBHI", self.read(8))
        require(version == 1 and 8 <= length <= 65535, "bad header")
        require(
            flags & ~(MORE if kind == FULL_SYNC else 0) == 0, "a reserved flag is set"
        )
        return kind, flags, self.read(length - 8)

    def open(self) -> None:
        """From Connect to Established (5.5)."""
        name = self.name.encode()
        self.send(
            OPEN, struct.pack("!HBB", HOLD_TIME, len(name), 0) + name + tlv(1, b"\x01")
        )
        kind, _, body = self.receive()
        hold_time, length, _ = struct.unpack_from("!HBB", body)
        require(kind == OPEN and hold_time >= 30, "bad OPEN")
        require(body[4 + length :] == tlv(1, b"\x01"), "unknown record format")
        self.peer = body[4 : 4 + length].decode()
        names = self.theirs.extensions.get_extension_for_class(
            x509.SubjectAlternativeName
        )
        require(
            self.peer in [it.value for it in names.value], "not the certificate's name"
        )
        self.send(KEEPALIVE)
        require(self.receive()[0] == KEEPALIVE, "no KEEPALIVE")

    def record(self, agent: str, timestamp: int, flag: int, signature_at: int) -> bytes:
        """TLVs may come in any order, the signature too (6.1, 6.3)."""
        fields = [
            tlv(FLAG, bytes([flag])),
            tlv(ORIGIN, self.name.encode()),
            tlv(EXPERIMENTAL, b"ignore me"),
            tlv(ENTITY, agent.encode()),
            tlv(TYPE, b"agent"),
            tlv(TTL, struct.pack("!I", 300)),
            tlv(TIMESTAMP, struct.pack("!Q", timestamp)),
            tlv(ENDPOINT, f"https://{self.name}/{agent}".encode()),
            tlv(CAPABILITIES, b"\x00\x06python"),
        ]
        header = {"kid": self.name}
        jws = jwt.PyJWS().encode(
            b"".join(fields), self.key, algorithm(self.ours), header
        )
        fields.insert(signature_at, tlv(SIGNATURE, jws.encode()))
        return b"".join(fields)

    def offer(self) -> None:
        now = int(time.time())
        self.send(
            FULL_SYNC,
            self.record("one", now, 0, 0) + self.record("two", now, 0, 4),
            MORE,
        )
        self.send(FULL_SYNC)
        self.send(UPDATE, self.record("three", now, 0, 9))
        self.send(UPDATE, self.record("one", now + 1, 1, 9))

    def check(self, data: bytes) -> bytes:
        """Verifies and prints the first record of `data` (6.3), and returns the rest."""
        _, jws, start, end = next(it for it in tlvs(data) if it[0] == SIGNATURE)
        key = self.theirs.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        allowed = algorithm(self.theirs)
        payload = jwt.PyJWS().decode(jws, jwt.Key.load(key, allowed), [allowed])
        header = json.loads(base64.urlsafe_b64decode(jws.split(b".")[0] + b"=="))
        extent = len(payload) + end - start
        require(
            payload == data[:start] + data[end:extent],
            "the payload is not the other TLVs",
        )
        fields = {kind: value for kind, value, _, _ in tlvs(payload)}
        require(
            fields.keys() >= set(range(ENTITY, SIGNATURE)), "a mandatory TLV is missing"
        )
        require(
            fields[ORIGIN].decode() == self.peer and "kid" in header,
            "not the peer's record",
        )
        require(
            abs(struct.unpack("!Q", fields[TIMESTAMP])[0] - time.time()) < 300,
            "bad time",
        )
        shown = {
            "withdraw" if fields[FLAG] == b"\x01" else "announce": fields[
                ENTITY
            ].decode(),
            "endpoint": fields[ENDPOINT].decode(),
            "capabilities": list(labels(fields[CAPABILITIES])),
            "alg": header["alg"],
        }
        print(json.dumps(shown), flush=True)
        return data[extent:]

    def listen(self) -> None:
        while True:
            kind, _, body = self.receive()
            if kind == NOTIFICATION:
                print(json.dumps({"notification": list(body[:2])}), flush=True)
                return
            while kind in (FULL_SYNC, UPDATE) and body:
                body = self.check(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["listen", "connect"])
    parser.add_argument("address", help="HOST:PORT")
    parser.add_argument("gateway_id")
    parser.add_argument("certificate", type=Path)
    parser.add_argument("key", type=Path)
    parser.add_argument("trusted", help="the other side's certificate, or its CA's")
    arguments = parser.parse_args()

    is_server = arguments.role == "listen"
    context = ssl.SSLContext(
        ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT
    )
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # The name is compared with the OPEN's instead.
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["fams"])
    context.load_cert_chain(arguments.certificate, arguments.key)
    context.load_verify_locations(arguments.trusted)

    host, port = arguments.address.rsplit(":", 1)
    if is_server:
        with socket.create_server((host, int(port))) as server:
            server.settimeout(60)
            connection, _ = server.accept()
    else:
        connection = socket.create_connection((host, int(port)), HOLD_TIME)
    with context.wrap_socket(connection, server_side=is_server) as stream:
        session = Session(
            stream, arguments.gateway_id, arguments.certificate, arguments.key
        )
        session.open()
        session.offer()
        session.listen()


if __name__ == "__main__":
    main()
