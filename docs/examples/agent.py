"""Publish, watch, authenticate and revoke over HTTP: python3 agent.py HOST:PORT

It signs only bytes that it has put together itself, so the node gets no say over a key.
See ../http.md.
"""

import json
import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from hashlib import sha256
from http.client import HTTPConnection
from itertools import count
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import (
    Ed25519PrivateKey,
    Ed25519PublicKey,
)

Json = dict[str, Any]
REGISTER, KEY_COMPROMISE = 0x15, 1
MOST_WORK_BITS = 24


def bind(purpose: str, network: str, content: bytes) -> bytes:
    return f"iacp/1 {purpose}\0{network}\0".encode() + content


def stamp(challenge: bytes, bits: int) -> bytes:
    """Finds a nonce that makes the hash begin with so many zero bits."""
    nonces = (n.to_bytes(8, "big") for n in count())
    bound = 2 ** (256 - bits)
    return next(n for n in nonces if int(sha256(challenge + n).hexdigest(), 16) < bound)


class Node:
    def __init__(self, address: str) -> None:
        self.address = address
        self.network: str = self.ask("GET", "/v1/overlay")[1]["network"]

    def ask(self, method: str, path: str, body: bytes = b"") -> tuple[int, Json]:
        with closing(HTTPConnection(self.address, timeout=60)) as http:
            http.request(method, path, body or None)
            response = http.getresponse()
            return response.status, json.load(response)

    def submit(self, path: str, purpose: str, signed: bytes, signatures: bytes) -> Json:
        """Sends it without work first, and the node says how much it wants."""
        challenge = sha256(bind(f"{purpose} stamp", self.network, signed)).digest()
        nonce = bytes(8)
        while True:
            status, answer = self.ask("POST", path, signed + signatures + nonce)
            if status == 200:
                return answer
            if status != 428 or answer["work_bits"] > MOST_WORK_BITS:
                raise RuntimeError(answer["error"])
            nonce = stamp(challenge, answer["work_bits"])

    def watch(self, subject: str) -> Iterator[Json]:
        with closing(HTTPConnection(self.address, timeout=60)) as http:
            http.request("GET", f"/v1/watch/{subject}")
            if (response := http.getresponse()).status != 200:
                raise RuntimeError(json.load(response)["error"])
            yield from (
                json.loads(line[5:]) for line in response if line[:5] == b"data:"
            )


class Agent:
    def __init__(self, node: Node, key: Ed25519PrivateKey) -> None:
        self.node, self.key, self.generation = node, key, 0
        self.eid = key.public_key().public_bytes_raw()

    def sign(self, purpose: str, content: bytes) -> bytes:
        return self.key.sign(bind(purpose, self.node.network, content))

    def publish(self, *endpoints: str, ttl_s: int = 3600) -> Json:
        now_ms = time.time_ns() // 1_000_000
        # Two contents under one generation are an offence. An agent that outlives its
        # process must save this before it sends anything.
        self.generation = max(self.generation + 1, now_ms)
        expiry_ms = now_ms + ttl_s * 1000
        signed = struct.pack(
            ">BB32sQQ", REGISTER, 0, self.eid, self.generation, expiry_ms
        )
        signed += bytes([0, len(endpoints)])
        for uri in endpoints:
            signed += struct.pack(">H", len(uri)) + uri.encode("ascii")
        return self.node.submit(
            "/v1/records", "locator", signed, self.sign("locator", signed)
        )

    def revoke(self) -> Json:
        now_ms, no_successor = time.time_ns() // 1_000_000, bytes(32)
        signed = (
            self.eid + no_successor + struct.pack(">QIQ", now_ms, KEY_COMPROMISE, 1)
        )
        signatures = self.sign("revocation", signed) + bytes(64)
        return self.node.submit("/v1/revocations", "revocation", signed, signatures)

    def prove(self, callee: bytes, challenge: bytes) -> bytes:
        """It names the callee, who so cannot pass it on to another."""
        return self.sign("example caller", callee + challenge)

    def authenticate(self, caller: bytes, challenge: bytes, proof: bytes) -> bool:
        """`challenge` is random bytes that this agent has made for this one call."""
        message = bind("example caller", self.node.network, self.eid + challenge)
        try:
            Ed25519PublicKey.from_public_bytes(caller).verify(proof, message)
        except (InvalidSignature, ValueError):
            return False
        # Only 200 will do: "unavailable" does not mean "not revoked".
        return self.node.ask("GET", f"/v1/resolve/{caller.hex()}")[0] == 200


def main(address: str) -> None:
    node = Node(address)
    shop, buyer, impostor = (
        Agent(node, Ed25519PrivateKey.generate()) for _ in range(3)
    )

    def call(signer: Agent) -> str:
        challenge = os.urandom(32)
        proof = signer.prove(shop.eid, challenge)
        return (
            "accepted" if shop.authenticate(buyer.eid, challenge, proof) else "refused"
        )

    print("published", shop.publish("https://shop.example/a2a")["eid"])
    buyer.publish("https://buyer.example/a2a")
    changes = (it for it in node.watch(buyer.eid.hex()) if it["confirmed"])
    print("the buyer is at", *next(changes)["endpoints"])
    buyer.publish("https://moved.example/a2a")
    print("the buyer is at", *next(changes)["endpoints"])
    print("its call is", call(buyer))
    print("an impostor's is", call(impostor))
    buyer.revoke()
    print("the buyer is", next(changes)["standing"])
    print("its call is", call(buyer))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except (OSError, RuntimeError) as error:
        sys.exit(f"failed: {error}")
