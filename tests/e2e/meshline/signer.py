"""Meshline documents from the specification alone, in the working directory.

`signer.py write CONTEXT` makes keys, a wallet, a descriptor and routes, and prints the
account and the relay id. `signer.py verify CONTEXT` checks both signatures of ours.json.
"""

import base64
import hashlib
import json
import sys
import time
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

Document = dict[str, Any]

ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
ALPHABET = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
ECDSA = ec.ECDSA(hashes.SHA256())
ACCOUNT = ec.derive_private_key(0xACC0, ec.SECP256R1())
RELAY = ec.derive_private_key(0x4E1A, ec.SECP256R1())
# Their order differs between UTF-16 and UTF-8, and one comes before "$context".
UNKNOWN_MEMBERS = {
    "\uff21": [1, {"b": -2, "a": True}],
    "\U0001f600": '\x1f"/\x7f',
    "!": 0,
}


def canonical(value: Any) -> bytes:
    def ordered(node: Any) -> Any:
        if isinstance(node, dict):
            names = sorted(node, key=lambda name: name.encode("utf-16-be"))
            return {name: ordered(node[name]) for name in names}
        return [ordered(item) for item in node] if isinstance(node, list) else node

    return json.dumps(
        ordered(value), ensure_ascii=False, separators=(",", ":")
    ).encode()


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def checksum(data: bytes) -> bytes:
    return hashlib.sha256(hashlib.sha256(data).digest()).digest()[:4]


def base58check(data: bytes) -> str:
    number, text = int.from_bytes(data + checksum(data), "big"), ""
    while number:
        number, digit = divmod(number, 58)
        text = ALPHABET[digit] + text
    return text


def point(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.public_key().public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
    )


def script_hash(key: ec.EllipticCurvePrivateKey) -> bytes:
    script = b"\x0c\x21" + point(key) + bytes.fromhex("4156e7b327")
    return hashlib.new("ripemd160", hashlib.sha256(script).digest()).digest()


ADDRESS = base58check(b"\x35" + script_hash(ACCOUNT))
RELAY_ID = "0x" + script_hash(RELAY)[::-1].hex()


def signature(
    key: ec.EllipticCurvePrivateKey, body: Document, context: str, high: bool
) -> str:
    der = key.sign(canonical(body | {"$context": context}), ECDSA)
    r, s = utils.decode_dss_signature(der)
    s = sorted([s, ORDER - s])[high]
    return base64url(r.to_bytes(32, "big") + s.to_bytes(32, "big"))


def route(
    context: str, revision: int, members: Document, high: bool = False
) -> Document:
    now = int(time.time())
    body = members | {
        "$type": "meshline.account.route",
        "account": f"neo:{context.split(':')[1]}:{ADDRESS}",
        "account_public_key": base64url(point(ACCOUNT)),
        "revision": revision,
        "relay_id": RELAY_ID,
        "updated_at": now,
        "expires_at": now + 3600,
    }
    body["account_signature"] = signature(ACCOUNT, body, context, high)
    return body | {"relay_signature": signature(RELAY, body, context, high)}


def descriptor(context: str) -> Document:
    peer = "QmYyQSo1c1Ym7orWxLYvCrM2EmxFTANf8wXmmE7DWjhx5N"
    body = {
        "$type": "meshline.relay.descriptor",
        "relay_id": RELAY_ID,
        "public_key": base64url(point(RELAY)),
        "endpoints": [
            "https://relay.example/v1",
            f"/ip4/192.0.2.1/tcp/4001/p2p/{peer}",
        ],
        "capabilities": ["unknown"],
        "expires_at": int(time.time()) + 3600,
    }
    return body | {"relay_signature": signature(RELAY, body, context, high=True)}


def wallet(password: str) -> Document:
    salt = checksum(ADDRESS.encode())
    derived = hashlib.scrypt(password.encode(), salt=salt, n=16, r=8, p=2, dklen=64)
    masked = ACCOUNT.private_numbers().private_value ^ int.from_bytes(
        derived[:32], "big"
    )
    cipher = Cipher(algorithms.AES(derived[32:]), modes.ECB()).encryptor()
    key = base58check(
        b"\x01\x42\xe0" + salt + cipher.update(masked.to_bytes(32, "big"))
    )
    return {
        "version": "1.0",
        "scrypt": {"n": 16, "r": 8, "p": 2},
        "accounts": [{"address": ADDRESS, "label": None, "key": key, "contract": None}],
    }


def write(context: str) -> None:
    room = 4096 - len(canonical(route(context, 3, {"pad": ""})))
    documents = {
        "relay": descriptor(context),
        "wallet": wallet("café"),
        "members": UNKNOWN_MEMBERS,
        "low-s": route(context, 1, UNKNOWN_MEMBERS),
        "high-s": route(context, 2, UNKNOWN_MEMBERS, high=True),
        "4096": route(context, 3, {"pad": "a" * room}),
        "4097": route(context, 4, {"pad": "a" * (room + 1)}),
    }
    for name, document in documents.items():
        Path(f"{name}.json").write_text(json.dumps(document, indent=1))
    Path("relay.pem").write_bytes(
        RELAY.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    print(route(context, 0, {})["account"], RELAY_ID)


def verify(context: str) -> None:
    body = json.loads(Path("ours.json").read_bytes())
    for name, key in [("relay_signature", RELAY), ("account_signature", ACCOUNT)]:
        raw = base64.urlsafe_b64decode(body.pop(name) + "==")
        r, s = int.from_bytes(raw[:32], "big"), int.from_bytes(raw[32:], "big")
        message = canonical(body | {"$context": context})
        key.public_key().verify(utils.encode_dss_signature(r, s), message, ECDSA)


if __name__ == "__main__":
    {"write": write, "verify": verify}[sys.argv[1]](sys.argv[2])
