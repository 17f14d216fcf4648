"""EMILIA receipts: their shape, their signatures, and what emilia-verify leaves unchecked."""

import base64
import hashlib
import json
import re
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import emilia_verify  # type: ignore[import-untyped]
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

Document = dict[str, Any]

VERSION = "EP-RECEIPT-v1"
ACTION_TYPE = "iacp.message"
MAX_DEPTH = 64
# A spent receipt is remembered until it expires, so this bounds the store.
MAX_LIFETIME = timedelta(hours=24)
ED25519_SPKI = bytes.fromhex("302a300506032b6570032100")
SIGNATURE = re.compile(r"[A-Za-z0-9_-]{86}")


class Violation(Exception):
    """The caller is denied. It never learns why."""


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


@dataclass(frozen=True)
class Pins:
    """Whose receipts a caller may show."""

    # For EP-RECEIPT-v1: each the base64url of an SPKI.
    issuers: list[str] = field(default_factory=list)
    # For EP-AUTHORIZATION-RECEIPT-v1: the options of verify_trust_receipt.
    trust: Document | None = None

    @classmethod
    def parse(cls, entry: object) -> Self:
        match entry:
            case dict() if entry.keys() <= {"issuers", "trust"}:
                issuers, trust = entry.get("issuers", []), entry.get("trust")
                if isinstance(issuers, list) and isinstance(trust, dict | None):
                    return cls([spki_of(str(key)) for key in issuers], trust)
        raise ValueError('an entry has a list "issuers", an object "trust", or both')


def spki_of(key: str) -> str:
    """From an EID, or from the form that EMILIA uses."""
    if re.fullmatch(r"[0-9a-fA-F]{64}", key):
        return base64url(ED25519_SPKI + bytes.fromhex(key))
    if re.fullmatch(r"MCowBQYDK2VwAyEA[A-Za-z0-9_-]{43}", key):
        return key
    raise ValueError(
        f"{key!r} is neither an EID nor the base64url SPKI of an Ed25519 key"
    )


@dataclass(frozen=True)
class Policy:
    """Pins by the caller's EID, and under "*" for all others."""

    callers: dict[str, Pins]

    @classmethod
    def parse(cls, document: object) -> Self:
        if not isinstance(document, dict):
            raise ValueError("a policy is a JSON object")  # noqa: TRY004
        for caller in document:
            if not re.fullmatch(r"\*|[0-9a-fA-F]{64}", caller):
                raise ValueError(f'{caller!r} is neither an EID nor "*"')
        return cls({caller.lower(): Pins.parse(it) for caller, it in document.items()})

    def pins(self, caller: bytes) -> Pins:
        return self.callers.get(caller.hex()) or self.callers.get("*") or Pins()


def parse_strictly(text: bytes) -> Any:
    """Refuses what two JSON parsers could read differently."""

    def without_duplicates(pairs: list[tuple[str, Any]]) -> Document:
        if len(members := dict(pairs)) != len(pairs):
            raise Violation("a member comes twice")
        return members

    def refuse(constant: str) -> None:
        raise ValueError(constant)

    def check(value: object, depth: int) -> None:
        if isinstance(value, str):
            value.encode()  # An unpaired surrogate has no encoding.
        elif isinstance(value, dict | list):
            if depth > MAX_DEPTH:
                raise Violation("nested too deeply")
            for inner in (
                [*value, *value.values()] if isinstance(value, dict) else value
            ):
                check(inner, depth + 1)

    try:
        document = json.loads(
            text.decode(), object_pairs_hook=without_duplicates, parse_constant=refuse
        )
        check(document, 1)
    except (ValueError, RecursionError):
        raise Violation("not JSON") from None
    return document


def check_shape(envelope: bytes) -> Document:
    """No public-key work, so it can run as each message arrives. It grants nothing."""
    document: Document = parse_strictly(envelope)
    match document:
        case {
            "@version": "EP-RECEIPT-v1",
            "payload": {"receipt_id": str()},
            "signature": {"value": str(signature)},
        } if SIGNATURE.fullmatch(signature):
            return document
        case {"action": {}, "contexts": [_, *_] as contexts, "signoffs": [_, *_]} if (
            document.get("@version") != VERSION
        ) and all(
            isinstance(it, dict) and isinstance(it.get("nonce"), str) for it in contexts
        ):
            return document
    raise Violation("not a receipt")


@dataclass(frozen=True)
class Claims:
    """What an authentic receipt says, taken only from its signed parts."""

    action: object
    expiries: list[object]
    # Each may be spent once.
    nonces: list[str]


def authenticate(document: Document, pins: Pins, now: datetime) -> Claims:
    """The verdict of emilia-verify on a document that has passed check_shape."""
    try:
        if document.get("@version") == VERSION:
            payload = document["payload"]
            for key in pins.issuers:
                if emilia_verify.verify_receipt(document, key).valid:
                    nonce = f"{key} {payload['receipt_id']}"
                    return Claims(
                        payload.get("action"), [payload.get("expires_at")], [nonce]
                    )
        elif pins.trust is not None:
            options = {"now": timestamp(now), **pins.trust}
            if emilia_verify.verify_trust_receipt(document, options)["valid"]:
                contexts = document["contexts"]
                expiries = [context.get("expires_at") for context in contexts]
                return Claims(
                    document["action"], expiries, [it["nonce"] for it in contexts]
                )
    except Exception as error:
        raise Violation("unverifiable") from error
    raise Violation("forged")


def action_for(agent: bytes, caller: bytes, payload: bytes) -> Document:
    """A receipt is for one message, from one caller to one agent."""
    digest = hashlib.sha256(payload).hexdigest()
    params = {"agent": agent.hex(), "caller": caller.hex(), "payload_sha256": digest}
    return {"action_type": ACTION_TYPE, "params": params}


def authorize(claims: Claims, action: Document, now: datetime) -> datetime:
    """Gives the time until which the receipt's nonces must be remembered."""
    shown = claims.action if isinstance(claims.action, dict) else {}
    if any(shown.get(name) != value for name, value in action.items()):
        raise Violation("for another action")
    try:
        expiries = [datetime.fromisoformat(str(expiry)) for expiry in claims.expiries]
        if min(expiries) <= now:
            raise Violation("expired")
        if max(expiries) > now + MAX_LIFETIME:
            raise Violation("valid for too long")
    except (ValueError, TypeError):
        raise Violation("without an expiry") from None
    return max(expiries)


def timestamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def issue(issuer: Ed25519PrivateKey, action: Document, expires: datetime) -> bytes:
    payload = {
        "receipt_id": secrets.token_hex(16),
        "action": action,
        "expires_at": timestamp(expires),
    }
    signature = issuer.sign(emilia_verify.canonicalize(payload).encode())
    signed = {"algorithm": "Ed25519", "value": base64url(signature)}
    return json.dumps(
        {"@version": VERSION, "payload": payload, "signature": signed}
    ).encode()
