"""Convert public sets of documents into the Parquet files that `jobs/checker.yaml` and `benchmarks.documents` read.

    python -m benchmarks.convert_documents CLONES data

This writes six sets into each of dev/ and test/, and beside them factcg_cg2c.parquet and fever_dev.parquet.
It downloads nothing. CLONES is a folder in which you ran `git clone https://github.com/REPOSITORY` for each of these:
"""

import argparse
import csv
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nli_dist.data.repeats import loose_hashes

REPOSITORIES = {
    "google/BEGIN-dataset": "6e65f0d5a1ed",
    "shu7bh/Contract-NLI": "e6f53de2c7b4",
    "google-research/fool-me-twice": "d9db753e5acf",
    "vectara/FaithJudge": "ca35eb45d0d3",
    "salesforce/factualNLG": "0da1dfa62c78",
    "ryokamoi/wice": "ddeb6c183665",
    "derenlei/FactCG": "41f185413312",
    "technion-cs-nlp/Generative-NLI": "8ad699b32b68",
    "TalSchuster/FeverSymmetric": "fa25d17e73ea",
}
"""Each source, and the commit that gives the rows on which the documented scores were measured."""
SUMMEDITS_DOMAINS = ("ectsum", "news", "podcast", "qmsumm", "sales_call", "sales_email", "samsum", "scitldr")
"""The documented scores leave out the other two domains, billsum and shakespeare."""
ENTAILED = {True: "entailment", False: "non-entailment"}
VERDICTS = {"SUPPORTS": "entailment", "REFUTES": "contradiction"}
CHOICES = {"Entailment": "entailment", "NotMentioned": "neutral", "Contradiction": "contradiction"}

Row = dict[str, Any]


def lines(file: Path) -> list[str]:
    """Return a file's lines. Unlike `str.splitlines`, this does not break at a Unicode separator inside a text."""
    return file.read_text("utf-8").rstrip("\n").split("\n")


def pair(premise: str, hypothesis: str, label: str, **columns: Any) -> Row:
    return {"premise": premise.strip(), "hypothesis": hypothesis.strip(), "label": label, **columns}


def begin_wow(clones: Path, split: str) -> Iterator[Row]:
    file = clones / f"BEGIN-dataset/wow/begin_{split}_wow.tsv"
    for row in csv.DictReader(lines(file), delimiter="\t", quoting=csv.QUOTE_NONE):
        label = ENTAILED[row["begin_label"] == "Fully attributable"]
        yield pair(row["knowledge"], row["response"], label, group=row["model_name"], original=row["begin_label"])


def contractnli(clones: Path, split: str) -> Iterator[Row]:
    source = json.loads((clones / f"Contract-NLI/dataset/{split}.json").read_bytes())
    for document in source["documents"]:
        for key, answer in document["annotation_sets"][0]["annotations"].items():
            text, claim = document["text"], source["labels"][key]["hypothesis"]
            gold = [text[slice(*document["spans"][at])] for at in answer["spans"]]
            yield pair(text, claim, CHOICES[answer["choice"]], group=key, doc=document["id"], evidence=gold)


def fm2(clones: Path, split: str) -> Iterator[Row]:
    """Join the title with the gold and the retrieved sentences, sorted so that their order does not show which are gold."""
    for row in map(json.loads, lines(clones / f"fool-me-twice/dataset/{split}.jsonl")):
        sections = {each["text"]: each["section_header"] for each in row["gold_evidence"] + row["retrieved_evidence"]}
        texts = [f"{row['wikipedia_page']}.", *sorted(sections, key=lambda text: (sections[text], text))]
        gold = [each["text"] for each in row["gold_evidence"]]
        yield pair("\n".join(dict.fromkeys(texts)), row["text"], VERDICTS[row["label"]], evidence=gold)


def ragtruth(clones: Path, split: str) -> Iterator[Row]:
    """Return the answers for about half of the documents, chosen by a hash of their ids, as the sample has no split."""
    answers = (
        (task, row, answer)
        for task in ("summary", "qa", "data2txt")
        for row in map(json.loads, lines(clones / f"FaithJudge/eval_data/ragtruth_{task}.jsonl"))
        for answer in row["responses"]
    )
    for number, (task, row, answer) in enumerate(answers):
        if ("dev", "test")[zlib.crc32(str(row["source_id"]).encode()) % 2] == split:
            source = row["source"]["passages"] if task == "qa" else row["source"]
            premise = json.dumps(source) if task == "data2txt" else source
            spans = [[span["start"], span["end"]] for span in answer["labels"]]
            columns = {"spans": spans, "group": task, "doc": row["source_id"], "model": answer["model"]}
            yield pair(premise, answer["response"], ENTAILED[not spans], id=f"ragtruth-{number}", **columns)


def summedits(clones: Path, split: str) -> Iterator[Row]:
    for domain in SUMMEDITS_DOMAINS:
        for row in json.loads((clones / f"factualNLG/data/summedits/summedits_{domain}.json").read_bytes()):
            if row["split"] == {"dev": "evaluation", "test": "test"}[split]:
                columns = {"group": domain, "source_id": row["id"], "edit_types": row["edit_types"]}
                yield pair(row["doc"], row["summary"], ENTAILED[row["label"] == 1], **columns)


def wice(clones: Path, split: str) -> Iterator[Row]:
    """Count a partly supported claim as not entailed. Its evidence is up to five alternative lists of sentences."""
    for row in map(json.loads, lines(clones / f"wice/data/entailment_retrieval/claim/{split}.jsonl")):
        gold = [[row["evidence"][at] for at in each] for each in row["supporting_sentences"] if each][:5]
        columns = {"group": row["label"], "source_id": row["meta"]["id"], "evidence": gold}
        premise = "\n".join(text for text in row["evidence"] if text.strip())
        yield pair(premise, row["claim"], ENTAILED[row["label"] == "supported"], **columns)


def factcg_cg2c(clones: Path) -> Iterator[Row]:
    for row in map(json.loads, lines(clones / "FactCG/data/training_stage2/CG2C_doc.json")):
        yield pair(row["text_a"], row["text_b"][0], ENTAILED[row["orig_label"] == 1])


def fever_dev(clones: Path) -> Iterator[Row]:
    """Leave out each pair that shares a text with FEVER-symmetric, so that a model can still be tested on that set."""
    files = (clones / f"FeverSymmetric/symmetric_v0.2/fever_symmetric_{split}.jsonl" for split in ("dev", "test"))
    symmetric = [json.loads(line) for file in files for line in lines(file)]
    held_out = loose_hashes(pa.array([row[key] for row in symmetric for key in ("evidence", "claim")]))
    folder = clones / "Generative-NLI/data/fever"
    pairs = [line.split("|||") for line in lines(folder / "fever_val_source_file")]
    shared = np.any([np.isin(loose_hashes(pa.array(texts)), held_out) for texts in zip(*pairs, strict=True)], axis=0)
    for (premise, claim), verdict, is_shared in zip(pairs, lines(folder / "fever_val_lbl_file"), shared, strict=True):
        if not is_shared:
            yield pair(premise, claim, VERDICTS[verdict])


def table(name: str, rows: Iterable[Row]) -> pa.Table:
    """Return the rows as a table, and number those that have no id."""
    return pa.Table.from_pylist([{"id": f"{name}-{number}", **row} for number, row in enumerate(rows)])


def main(arguments: Sequence[str] | None = None) -> None:
    sources = "".join(f"\n    {name:32} last run on commit {commit}" for name, commit in REPOSITORIES.items())
    parser = argparse.ArgumentParser(description=__doc__ + sources, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clones", metavar="CLONES", type=Path)
    parser.add_argument("output", metavar="OUT", type=Path)
    given = parser.parse_args(arguments)
    if missing := [name for name in REPOSITORIES if not (given.clones / name.split("/")[1]).is_dir()]:
        commands = "".join(f"\n    git clone https://github.com/{name}" for name in missing)
        parser.error(f"{given.clones} lacks a clone. Run this in that folder:{commands}")
    sets = {
        f"{split}/{read.__name__}": (f"{read.__name__}_{split}", read(given.clones, split))
        for read in (begin_wow, contractnli, fm2, ragtruth, summedits, wice)
        for split in ("dev", "test")
    } | {read.__name__: (f"train_{read.__name__}", read(given.clones)) for read in (factcg_cg2c, fever_dev)}
    tables = {}
    for path, (name, rows) in sets.items():
        try:
            tables[given.output / f"{path}.parquet"] = table(name, rows)
        except (OSError, LookupError, TypeError, ValueError) as error:
            parser.error(
                f"Cannot read {path} ({type(error).__name__}: {error}). Check out the commit that --help lists."
            )
    for file, converted in tables.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(converted, file)
        print(f"{file}: {len(converted):,} rows")


if __name__ == "__main__":
    main()
