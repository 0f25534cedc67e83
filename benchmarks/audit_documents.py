"""Time and peak memory of `audit` on long documents, beside a small set.

    python -m benchmarks.audit_documents [--documents 3000,12000] [--words 2000]

The documents are random words whose frequencies follow Zipf's law. Each has one short claim.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.watch import print_table, watch
from nli_dist.labels import NLI

_VOCABULARY = 30_000


def write_documents(file: Path, documents: int, words: int) -> None:
    rng = np.random.default_rng(0)
    vocabulary = np.array(["".join(letters) for letters in rng.choice(list("abcdefghilmnoprstu"), (_VOCABULARY, 5))])
    cumulative = np.cumsum(1 / np.arange(1, _VOCABULARY + 1))

    def text(length: int) -> str:
        return " ".join(vocabulary[np.searchsorted(cumulative, rng.random(length) * cumulative[-1])].tolist())

    with file.open("w", newline="") as opened:
        writer = csv.writer(opened)
        writer.writerow(["premise", "hypothesis", "label"])
        writer.writerows([text(words), text(10), rng.choice(NLI)] for _ in range(documents))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--documents", default="3000,12000", help="numbers of documents, with commas between")
    parser.add_argument("--words", type=int, default=2000)
    given = parser.parse_args()
    rows = []
    for documents, words in [(300, 20), *((int(count), given.words) for count in given.documents.split(","))]:
        with tempfile.TemporaryDirectory() as name:
            file = Path(name) / "documents.csv"
            write_documents(file, documents, words)
            seen = watch(["audit", file.name], Path(name))
            figures = f"{file.stat().st_size / 1e6:,.0f}", f"{seen.seconds:,.0f}", f"{seen.megabytes['driver']:,.0f}"
            rows.append([f"{documents:,} of {words:,} words", *figures])
    print_table(["documents", "file, MB", "seconds", "peak, MB"], rows)


if __name__ == "__main__":
    main()
