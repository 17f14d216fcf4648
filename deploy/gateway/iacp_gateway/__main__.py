"""Runs an agent behind an iacp node, or issues a receipt for one message to it."""

import argparse
import asyncio
import importlib
import json
import logging
import sqlite3
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from . import receipts
from .gateway import Gateway, Handler, Request
from .receipts import Policy
from .store import Store

MAX_FILE_BYTES = 2 << 20


def read(path: Path) -> bytes:
    """A whole file, which may be a pipe or a device that never ends."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"such a file has at most {MAX_FILE_BYTES} bytes")
    return content


def echo(request: Request) -> bytes:
    """Numbers the messages of each session."""
    count = request.state["count"] = str(int(request.state.get("count", "0")) + 1)
    return f"{count}: ".encode() + request.payload


def private_key(path: str) -> Ed25519PrivateKey:
    try:
        key = load_pem_private_key(read(Path(path)), None)
    except (OSError, ValueError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{path}: {error}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise argparse.ArgumentTypeError(f"{path} is not an Ed25519 key")
    return key


def eid(text: str) -> bytes:
    if len(key := bytes.fromhex(text)) != 32:
        raise ValueError(text)
    return key


def handler(name: str) -> Handler:
    module, _, function = name.partition(":")
    try:
        found: Handler = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return found


def serve(args: argparse.Namespace) -> None:
    pins = (
        json.loads(read(args.policy))
        if args.policy
        else {"*": {"issuers": args.issuer}}
    )
    gateway = Gateway(
        args.key, Policy.parse(pins), Store(args.state), args.handler, args.name
    )
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
    asyncio.run(gateway.serve(args.socket))


def issue(args: argparse.Namespace) -> None:
    action = receipts.action_for(args.agent, args.caller, args.message.encode())
    expires = datetime.now(UTC) + timedelta(seconds=args.seconds)
    print(receipts.issue(args.key, action, expires).decode())


def main() -> None:
    parser = argparse.ArgumentParser(prog="iacp-gateway", description=__doc__)
    commands = parser.add_subparsers(required=True)

    add = commands.add_parser("serve", help="host an agent")
    add.set_defaults(run=serve)
    add.add_argument(
        "--socket", type=Path, required=True, help="the node's sessions.socket"
    )
    add.add_argument("--key", type=private_key, required=True, help="the agent's key")
    add.add_argument(
        "--state", type=Path, required=True, help="a folder for the agent's state"
    )
    pins = add.add_mutually_exclusive_group(required=True)
    pins.add_argument("--issuer", action="append", help="a key whose receipts count")
    pins.add_argument("--policy", type=Path, help="a JSON file of such keys, by caller")
    add.add_argument(
        "--name", default="", help="the agent's name, which sets the deny time"
    )
    add.add_argument("--handler", type=handler, default=echo, metavar="MODULE:FUNCTION")

    add = commands.add_parser("issue", help="print a receipt for one message")
    add.set_defaults(run=issue)
    add.add_argument("--key", type=private_key, required=True, help="the issuer's key")
    add.add_argument("--agent", type=eid, required=True)
    add.add_argument("--caller", type=eid, required=True)
    add.add_argument("--seconds", type=int, default=300, help="how long it is valid")
    add.add_argument("message")

    args = parser.parse_args()
    try:
        args.run(args)
    except (OSError, ValueError, OverflowError, sqlite3.Error) as error:
        sys.exit(f"iacp-gateway: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
