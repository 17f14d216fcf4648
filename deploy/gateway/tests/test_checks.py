"""The checks that the gateway adds, where no vector reaches."""

import asyncio
import json
import sqlite3
import tempfile
import unittest
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import Mock

from iacp_gateway.__main__ import read
from iacp_gateway.gateway import Gateway, Session
from iacp_gateway.link import Fields, counted
from iacp_gateway.receipts import Claims, Violation, authorize, parse_strictly
from iacp_gateway.store import Store


class Checks(unittest.TestCase):
    def test_pythons_own_constants_are_not_json(self):
        for constant in [b"NaN", b"Infinity", b"-Infinity"]:
            with self.subTest(constant), self.assertRaises(Violation):
                parse_strictly(b'{"unsigned": %s}' % constant)

    def test_an_earlier_clock_brings_no_spent_receipt_back(self):
        with tempfile.TemporaryDirectory() as folder:
            old_host = Store(Path(folder))
            old_host.spend(["first"], until=100, now=50)
            old_host.spend(["second"], until=200, now=101)
            new_host = Store(Path(folder))
            with self.assertRaises(Violation):
                new_host.spend(["first"], until=100, now=90)
            new_host.spend(["third"], until=101, now=90)

    def test_a_file_is_read_up_to_its_limit(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "policy")
            path.write_bytes(bytes(2 << 20))
            self.assertEqual(len(read(path)), 2 << 20)
            path.write_bytes(bytes((2 << 20) + 1))
            with self.assertRaisesRegex(ValueError, "at most 2097152 bytes"):
                read(path)

    def test_nesting_is_limited(self) -> None:
        parse_strictly(b"[" * 64 + b"]" * 64)
        with self.assertRaisesRegex(Violation, "nested"):
            parse_strictly(b"[" * 65 + b"]" * 65)

    def test_a_receipt_is_valid_for_a_day_at_most(self) -> None:
        expiry, day = datetime(2030, 1, 2, tzinfo=UTC), timedelta(hours=24)
        claims = Claims(action={}, nonces=["n"], expiries=[expiry.isoformat()])
        self.assertEqual(authorize(claims, {}, expiry - day), expiry)
        with self.assertRaisesRegex(Violation, "too long"):
            authorize(claims, {}, expiry - day - timedelta(milliseconds=1))

    def test_waiting_messages_are_limited_in_all_and_by_session(self) -> None:
        receipt = {"action": {}, "contexts": [{"nonce": "n"}], "signoffs": [{}]}
        message = b"\0" + counted(json.dumps(receipt).encode()) + counted(b"")
        gateway, link = Gateway(Mock(), Mock(), Mock(), Mock()), Mock()
        # It gives no verdict, so all that is taken waits.
        gateway._verifier = Mock(submit=lambda *_: Future())

        async def waiting_after(offers: list[int]) -> list[int]:
            for number, count in enumerate(offers):
                gateway._sessions[number] = Session(number, caller=bytes(32))
                for _ in range(count):
                    gateway._on_message(link, Fields(number.to_bytes(8) + message))
            return [session.pending for session in gateway._sessions.values()]

        waiting = asyncio.run(waiting_after([65] * 15 + [63, 2]))
        self.assertEqual(waiting, [64] * 15 + [63, 1])
        link.deny.assert_not_called()

    def test_the_store_grows_to_a_gibibyte_and_has_room_again_after_expiry(
        self,
    ) -> None:
        def fill_a_page(store: Store, session: int) -> None:
            with store.state_of(session, now=0) as state:
                state["text"] = "x" * 5000

        with tempfile.TemporaryDirectory() as folder:
            Store(Path(folder))
            # All pages but one are taken, by a hole that costs no disk.
            path, pages = Path(folder, "gateway.sqlite"), (1 << 30) // 4096 - 1
            with path.open("r+b") as file:
                file.truncate(pages * 4096)
                file.seek(28)  # The header's count of pages.
                file.write(pages.to_bytes(4))
            store = Store(Path(folder))
            fill_a_page(store, 1)
            self.assertEqual(path.stat().st_size, 1 << 30)
            with self.assertRaisesRegex(sqlite3.OperationalError, "full"):
                fill_a_page(store, 2)
            store.spend(["later"], until=9000, now=8000)
            fill_a_page(store, 2)
