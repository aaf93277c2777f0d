"""Whole logs of Ollama 0.33 with three chat models and an embedder at one context, and what clients saw."""

import csv
import gzip

from tests.support.programs import DATA

TRAFFIC = DATA / "traffic"


def log(name):
    return gzip.decompress((TRAFFIC / f"{name}.log.gz").read_bytes()).decode().splitlines()


def truth(name):
    with (TRAFFIC / f"{name}.truth.csv").open() as rows:
        return [
            row | {key: int(row[key]) for key in ("sent", "kept", "generated")}
            for row in csv.DictReader(rows)
        ]
