"""The strict parser and emilia-verify together, against EMILIA's canonicalization vectors."""

import hashlib
import json
import os
import unittest
from pathlib import Path

import emilia_verify
from iacp_gateway.receipts import Violation, parse_strictly


def digest_of(text):
    try:
        value = parse_strictly(text.encode(errors="surrogatepass"))
    except Violation:
        return None
    if not emilia_verify.is_canonicalizable(value):
        return None
    return hashlib.sha256(emilia_verify.canonicalize(value).encode()).hexdigest()


class Canonicalization(unittest.TestCase):
    def test_every_vector(self):
        path = Path(os.environ["IACP_VECTORS"], "emilia/canonicalization.v1.json")
        vectors = json.loads(path.read_bytes())["vectors"]
        self.assertEqual(len(vectors), 35)
        for vector in vectors:
            case = vector["canonicalization"]
            expected = case["expected_digest"] if vector["expect"]["valid"] else None
            with self.subTest(vector["id"]):
                self.assertEqual(digest_of(case["input_json"]), expected)
