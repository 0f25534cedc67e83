"""Split each set of a folder by document, into rows to train on and a few rows to calibrate on.

    python -m benchmarks.split_documents DOCUMENTS/dev data/documents

This writes the folders train/ and validation/, which `jobs/checker.yaml` reads. No document is in both.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from nli_dist.data.repeats import loose_hashes

HELD_OUT_SHARE = 1 / 5
ROWS_OF_A_CLASS = 16
"""A validation set keeps this many rows that are entailed, and as many that are not. Documents are slow to score."""


def split(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training rows and the validation rows. The other rows of the held-out documents are in neither."""
    documents = pd.Series(loose_hashes(pa.array(rows.premise)), rows.index)
    held_out = documents.isin(documents.drop_duplicates().sample(frac=HELD_OUT_SHARE, random_state=0))
    shuffled = rows[held_out].sample(frac=1, random_state=0)
    return rows[~held_out], shuffled.groupby(shuffled.label == "entailment").head(ROWS_OF_A_CLASS)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, help="a folder of Parquet files with the columns premise and label")
    parser.add_argument("output", type=Path)
    given = parser.parse_args(arguments)
    if not (files := sorted(given.sets.glob("*.parquet"))):
        parser.error(f"{given.sets} has no Parquet file.")
    for file in files:
        for name, rows in zip(("train", "validation"), split(pd.read_parquet(file)), strict=True):
            (given.output / name).mkdir(parents=True, exist_ok=True)
            rows.to_parquet(given.output / name / file.name, index=False)
            print(f"{given.output / name / file.name}: {len(rows):,} rows")


if __name__ == "__main__":
    main()
