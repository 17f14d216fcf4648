"""The checks that the gateway adds, where no vector reaches."""

import tempfile
import unittest
from pathlib import Path

from iacp_gateway.receipts import Violation, parse_strictly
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
