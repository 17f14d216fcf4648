"""The checks that the gateway adds, where no vector reaches."""

import tempfile
import unittest
from datetime import UTC, datetime, timedelta
from pathlib import Path

from iacp_gateway.__main__ import read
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
