"""Hosts one agent: checks each message's shape at once, and its receipt on another thread."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from . import receipts
from .link import MAX_DATA_BYTES, Event, Fields, Link
from .receipts import Document, Policy, Violation
from .store import Store

# Messages that wait for their verdict. Past these, new ones are dropped and nobody is denied.
MAX_PENDING = 1024
MAX_PENDING_PER_SESSION = 64
GRANT_LIFETIME_S = 3600
RETRY_S = 0.25
FORWARDED = 0x02
CAUSE_DENIED = 5
LASTING_REFUSALS = {
    68: "the node refuses the grant; check both clocks",
    70: "the agent has moved away from this node",
    72: "the node says that the agent's name is not valid",
}

log = logging.getLogger("iacp_gateway")


@dataclass(frozen=True)
class Request:
    """A message whose receipt is good, and is now spent."""

    caller: bytes
    payload: bytes
    receipt: Document
    # The caller asked for a revoked key, which this agent has succeeded.
    is_forwarded: bool
    # It ends with the session, or an hour after its last use.
    state: dict[str, str]


# Gives the answer, if any. Calls come one at a time. Raise Violation to deny the caller.
Handler = Callable[[Request], bytes | None]


@dataclass
class Session:
    number: int
    caller: bytes
    pending: int = 0
    is_denied: bool = False


def report(event: str, **fields: object) -> None:
    log.info(json.dumps({"event": event, **fields}))


class Gateway:
    def __init__(
        self,
        key: Ed25519PrivateKey,
        policy: Policy,
        store: Store,
        handler: Handler,
        name: str = "",
    ):
        self._key, self._agent = key, key.public_key().public_bytes_raw()
        self._policy, self._store, self._handler, self._name = (
            policy,
            store,
            handler,
            name,
        )
        self._verifier = ThreadPoolExecutor(1)
        self._sessions: dict[int, Session] = {}
        self._pending: set[asyncio.Task[None]] = set()

    async def serve(self, socket: Path) -> None:
        """Waits for the node whenever that is away. Returns when the agent has moved."""
        last_trouble = ""
        while True:
            try:
                link = Link(*await asyncio.open_unix_connection(socket))
                try:
                    await link.greet()
                    return await self._host(link)
                finally:
                    link.close()
                    self._sessions.clear()
            except (ConnectionError, FileNotFoundError, EOFError) as error:
                if str(error) != last_trouble:
                    report("waiting", cause=(last_trouble := str(error)))
                await asyncio.sleep(RETRY_S)

    async def _host(self, link: Link) -> None:
        renewal = asyncio.create_task(self._keep_registered(link))
        is_paused = False
        try:
            while True:
                kind, fields = await link.receive()
                match kind:
                    case Event.REGISTERED:
                        report("registered", agent=self._agent.hex())
                    case Event.REFUSED:
                        reason = fields.take(33)[-1]
                        if reason in LASTING_REFUSALS:
                            raise ValueError(LASTING_REFUSALS[reason])
                        raise ConnectionError(
                            f"the node refuses the agent with reason {reason}"
                        )
                    case Event.OPENED:
                        number, parties = fields.number(8), fields.take(64)
                        self._sessions[number] = Session(number, caller=parties[32:])
                    case Event.MESSAGE:
                        self._on_message(link, fields)
                    case Event.CLOSED:
                        self._on_closed(fields.number(8), fields.number(1), is_paused)
                    case Event.PAUSE:
                        await asyncio.gather(*self._pending)
                        await asyncio.wrap_future(self._verifier.submit(lambda: None))
                        is_paused = True
                        link.paused(self._agent)
                    case Event.RESUME:
                        is_paused = False
                    case Event.MOVED:
                        return report("moved")
        finally:
            renewal.cancel()

    async def _keep_registered(self, link: Link) -> None:
        while True:
            link.register(self._key, self._name, GRANT_LIFETIME_S)
            await asyncio.sleep(GRANT_LIFETIME_S / 3)

    def _on_closed(self, number: int, cause: int, is_paused: bool) -> None:
        if session := self._sessions.pop(number, None):
            session.is_denied |= cause == CAUSE_DENIED
            # While the file is being copied it must not change. The state expires anyway.
            if not is_paused:
                self._verifier.submit(self._store.forget, number)

    def _on_message(self, link: Link, fields: Fields) -> None:
        session, flags = self._sessions.get(fields.number(8)), fields.number(1)
        if session is None or session.is_denied:
            return
        envelope, payload = fields.counted(), fields.counted()
        digest = hashlib.sha256(envelope).hexdigest()
        verdict: Document = {"caller": session.caller.hex(), "envelope_sha256": digest}
        verdict |= {"authentic": False, "granted": False}

        def deny(violation: Violation) -> None:
            session.is_denied = True
            link.deny(session.number)
            report("verdict", **verdict, violation=str(violation))

        async def settle(work: "asyncio.Future[bytes | None]") -> None:
            try:
                if (answer := await work) is not None:
                    link.send(session.number, answer)
                report("verdict", **verdict)
            except Violation as violation:
                deny(violation)
            except Exception as error:  # noqa: BLE001
                # The fault is the handler's or the disk's, so the caller is not denied.
                report("failure", **verdict, cause=repr(error))
            finally:
                session.pending -= 1

        try:
            receipt = receipts.check_shape(envelope)
        except Violation as violation:
            return deny(violation)
        if (
            len(self._pending) < MAX_PENDING
            and session.pending < MAX_PENDING_PER_SESSION
        ):
            session.pending += 1
            work = self._verifier.submit(
                self._judge, session, receipt, payload, flags, verdict
            )
            task = asyncio.create_task(settle(asyncio.wrap_future(work)))
            self._pending.add(task)
            task.add_done_callback(self._pending.discard)

    def _judge(
        self,
        session: Session,
        receipt: Document,
        payload: bytes,
        flags: int,
        verdict: Document,
    ) -> bytes | None:
        """On the verifier's thread. The handler sees nothing that has not passed every check."""
        if session.is_denied:
            return None
        now, caller = datetime.now(UTC), session.caller
        try:
            claims = receipts.authenticate(receipt, self._policy.pins(caller), now)
            verdict["authentic"] = True
            action = receipts.action_for(self._agent, caller, payload)
            until = receipts.authorize(claims, action, now)
            self._store.spend(claims.nonces, until.timestamp(), now.timestamp())
            verdict["granted"] = True
            with self._store.state_of(session.number, now.timestamp()) as state:
                request = Request(
                    caller, payload, receipt, bool(flags & FORWARDED), state
                )
                answer = self._handler(request)
        except Violation:
            session.is_denied = True
            raise
        if answer is not None and len(answer) > MAX_DATA_BYTES:
            raise ValueError(f"an answer has at most {MAX_DATA_BYTES} bytes")
        return answer
