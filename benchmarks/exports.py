"""A model's calibration error with and without its temperature, and its ONNX files beside it, on a labelled set.

    python -m benchmarks.exports MODEL DATA

The files are exported without the model's debiasing rule, and compared with the model without it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import transformers
from scipy.special import softmax

import nli_dist
from benchmarks.watch import print_table
from nli_dist.evaluation.confidence import calibration, calibration_sums
from nli_dist.evaluation.debias import Debias
from nli_dist.evaluation.scored import Scored
from nli_dist.inference.batches import by_length
from nli_dist.inference.onnx_file import onnx_runner
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve
from nli_dist.labels import align


def from_onnx(folder: Path, table: pa.Table) -> np.ndarray:
    run, tokenizer = onnx_runner(folder), transformers.AutoTokenizer.from_pretrained(folder)
    batches, restore = by_length(
        np.array([len(row["premise"] + row["hypothesis"]) // 4 for row in table.to_pylist()]), tokens=1024
    )
    texts = (table.select(["premise", "hypothesis"]).take(rows).to_pydict().values() for rows in batches)
    logits = [run(tokenizer(*each, padding=True, truncation=True, return_tensors="np")) for each in texts]
    return softmax(np.concatenate(logits)[restore].astype(float), axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    given = parser.parse_args()
    model, table = nli_dist.load_model(given.model), pa.concat_tables(PairReader(resolve(given.data)))
    logits = model.logits(table["premise"].to_pylist(), table["hypothesis"].to_pylist(), [model.debias.rule])
    plain, rows = model.probabilities(logits, Debias()), []

    def add(name: str, probabilities: np.ndarray, difference: str = "") -> None:
        scored = Scored(table, logits, probabilities, align(model.labels, table["label"].unique().to_pylist()))
        error = calibration(calibration_sums(scored)).expected_error or 0
        rows.append([name, f"{100 * scored.correct.mean():.2f}", f"{100 * error:.2f}", difference])
        print(*rows[-1], sep=", ", flush=True)

    add("no temperature", softmax(logits.at(model.debias).astype(float), axis=1))
    add(f"temperature {model.temperature:g}", model.probabilities(logits, model.debias))
    add("no rule", plain)
    for precision in ("fp32", "int8"):
        with tempfile.TemporaryDirectory() as folder:
            nli_dist.export(model, folder, rule="none", format="onnx", precision=precision)
            found, megabytes = from_onnx(Path(folder), table), (Path(folder) / "model.onnx").stat().st_size / 1e6
        add(f"ONNX {precision}, {megabytes:.0f} MB", found, f"{np.abs(found - plain).max():.1g}")
    print_table(["", "accuracy", "calibration error", "largest difference in a probability"], rows)


if __name__ == "__main__":
    main()
