"""The spent receipts and each session's state, in one file that `iacp migrate` can move."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .receipts import Violation

STATE_LIFETIME_S = 3600
# With pages of 4 KiB this is 1 GiB. Past it, messages are dropped until receipts expire.
MAX_PAGES = 1 << 18
SCHEMA = f"""
PRAGMA max_page_count = {MAX_PAGES};
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS spent (nonce BLOB PRIMARY KEY, until REAL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ese (session BLOB PRIMARY KEY, state TEXT, until REAL);
CREATE INDEX IF NOT EXISTS spent_until ON spent (until);
CREATE INDEX IF NOT EXISTS ese_until ON ese (until);
-- The latest expiry of a forgotten receipt. A clock set back, or the next host's, may be before it.
CREATE TABLE IF NOT EXISTS forgotten AS SELECT 0.0 AS until;
CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON spent
BEGIN UPDATE forgotten SET until = max(until, OLD.until); END;
"""


class Store:
    """For one thread at a time."""

    def __init__(self, folder: Path):
        if (mark := Path(f"{folder.resolve()}.moved")).exists():
            raise ValueError(
                f"{mark} says that the agent has moved, so {folder} lacks the receipts"
                " spent since; move the agent back instead"
            )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The folder may be older, and open to others. SQLite's journal gets this mode too.
        (file := folder / "gateway.sqlite").touch(mode=0o600)
        self._db = sqlite3.connect(file, check_same_thread=False)
        self._db.executescript(SCHEMA)

    def spend(self, nonces: list[str], until: float, now: float) -> None:
        """On disk before it returns, so that no restart lets a receipt through twice."""
        rows = [
            (hashlib.sha256(nonce.encode()).digest(), until) for nonce in set(nonces)
        ]
        if until <= self._db.execute("SELECT until FROM forgotten").fetchone()[0]:
            raise Violation("expired")
        try:
            with self._db:
                self._db.execute("DELETE FROM spent WHERE until < ?", (now,))
                self._db.execute("DELETE FROM ese WHERE until < ?", (now,))
                self._db.executemany("INSERT INTO spent VALUES (?, ?)", rows)
        except sqlite3.IntegrityError:
            raise Violation("replayed") from None

    @contextmanager
    def state_of(self, session: int, now: float) -> Iterator[dict[str, str]]:
        """The session's Ephemeral State Endpoint. Changes are saved unless the block raises."""
        key = session.to_bytes(8)
        row = self._db.execute(
            "SELECT state FROM ese WHERE session = ?", (key,)
        ).fetchone()
        state: dict[str, str] = json.loads(row[0]) if row else {}
        yield state
        with self._db:
            values = (key, json.dumps(state), now + STATE_LIFETIME_S)
            self._db.execute("REPLACE INTO ese VALUES (?, ?, ?)", values)

    def forget(self, session: int) -> None:
        with self._db:
            self._db.execute(
                "DELETE FROM ese WHERE session = ?", (session.to_bytes(8),)
            )
