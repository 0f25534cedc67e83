"""`benchmarks/convert_documents.py`, on tiny invented files in each source's format."""

import json

import pyarrow.parquet as pq
import pytest

from benchmarks import convert_documents

YES, NO = "entailment", "non-entailment"


def jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def sources_of(split):
    choices = {"a": ("Entailment", [1]), "b": ("NotMentioned", []), "c": ("Contradiction", [0])}
    annotations = {key: {"choice": choice, "spans": spans} for key, (choice, spans) in choices.items()}
    contract = {"id": 7, "text": f"Hush. Pay {split}.\n", "spans": [[0, 5], [6, 9]]}
    gold, first, last = ({"section_header": header, "text": text} for header, text in ("BG", "AZ", "BH"))
    page = {"claim": split, "evidence": ["One\u2028line.", "", "Two."], "meta": {"id": "w"}}
    return {
        f"BEGIN-dataset/wow/begin_{split}_wow.tsv": "model_name\tknowledge\tresponse\tbegin_label\n"
        f't5\t"Owls hoot\t{split}\tFully attributable\nt5\tOwls hoot\tHello\tGeneric\n',
        f"Contract-NLI/dataset/{split}.json": json.dumps(
            {
                "documents": [contract | {"annotation_sets": [{"annotations": annotations}]}],
                "labels": {key: {"hypothesis": key.upper()} for key in choices},
            }
        ),
        f"fool-me-twice/dataset/{split}.jsonl": jsonl(
            {"wikipedia_page": "Owl", "text": split, "label": "REFUTES"}
            | {"gold_evidence": [gold], "retrieved_evidence": [last, gold, first]}
        ),
        f"wice/data/entailment_retrieval/claim/{split}.jsonl": jsonl(
            page | {"label": "supported", "supporting_sentences": [[0, 2], [2]]},
            page | {"label": "partially_supported", "supporting_sentences": [[]]},
        ),
        f"FeverSymmetric/symmetric_v0.2/fever_symmetric_{split}.jsonl": jsonl(
            {"evidence": f"A {split} fact .", "claim": f"A {split} claim ."}
        ),
    }


@pytest.fixture
def clones(tmp_path):
    files = sources_of("dev") | sources_of("test")
    answers = [
        {"response": "Right.", "model": "m", "labels": []},
        {"response": "Wrong.", "model": "m", "labels": [{"start": 0, "end": 5}]},
    ]
    documents = {
        "summary": (4, "News."),
        "qa": (1, {"question": "Why?", "passages": "So."}),
        "data2txt": (2, {"stars": 1}),
    }
    for task, (number, source) in documents.items():  # The CRC-32 of "4" is even, and those of "1" and "2" are odd.
        files[f"FaithJudge/eval_data/ragtruth_{task}.jsonl"] = jsonl(
            {"source_id": number, "source": source, "responses": answers}
        )
    for domain in (*convert_documents.SUMMEDITS_DOMAINS, "billsum"):
        edit = {"id": "e", "doc": domain, "summary": "Short. ", "edit_types": []}
        files[f"factualNLG/data/summedits/summedits_{domain}.json"] = json.dumps(
            [edit | {"split": "evaluation", "label": 1}, edit | {"split": "test", "label": 0}]
        )
    files["FactCG/data/training_stage2/CG2C_doc.json"] = jsonl(
        *({"text_a": "Text.", "text_b": ["Claim."], "orig_label": label} for label in (1, 0))
    )
    files["Generative-NLI/data/fever/fever_val_source_file"] = "a DEV fact|||X\nP|||Y\nP|||A test claim.\nP|||Z\n"
    files["Generative-NLI/data/fever/fever_val_lbl_file"] = "SUPPORTS\nREFUTES\nREFUTES\nSUPPORTS\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    return tmp_path


def test_each_source_becomes_its_pairs_labels_and_evidence(clones):
    convert_documents.main([str(clones), str(clones / "out")])

    def rows(name, *more):
        table = pq.read_table(clones / "out" / f"{name}.parquet", columns=["premise", "hypothesis", "label", *more])
        return [tuple(row.values()) for row in table.to_pylist()]

    for split, label in (("dev", YES), ("test", NO)):
        contract, page = f"Hush. Pay {split}.", "One\u2028line.\nTwo."
        assert rows(f"{split}/begin_wow") == [('"Owls hoot', split, YES), ("Owls hoot", "Hello", NO)]
        assert rows(f"{split}/contractnli", "evidence") == [
            (contract, "A", YES, ["Pay"]),
            (contract, "B", "neutral", []),
            (contract, "C", "contradiction", ["Hush."]),
        ]
        assert rows(f"{split}/fm2", "evidence") == [("Owl.\nZ\nG\nH", split, "contradiction", ["G"])]
        assert rows(f"{split}/summedits") == [(each, "Short.", label) for each in convert_documents.SUMMEDITS_DOMAINS]
        assert rows(f"{split}/wice", "evidence") == [
            (page, split, YES, [["One\u2028line.", "Two."], ["Two."]]),
            (page, split, NO, []),
        ]
    assert rows("dev/ragtruth", "spans") == [("News.", "Right.", YES, []), ("News.", "Wrong.", NO, [[0, 5]])]
    assert rows("test/ragtruth", "id")[::2] == [
        ("So.", "Right.", YES, "ragtruth-2"),
        ('{"stars": 1}', "Right.", YES, "ragtruth-4"),
    ]
    assert rows("factcg_cg2c") == [("Text.", "Claim.", YES), ("Text.", "Claim.", NO)]
    assert rows("fever_dev") == [("P", "Y", "contradiction"), ("P", "Z", YES)]


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("wice", "git clone https://github.com/ryokamoi/wice\n"),
        ("Generative-NLI/data/fever/fever_val_lbl_file", "Cannot read fever_dev (FileNotFoundError"),
    ],
)
def test_a_missing_source_is_named_and_nothing_is_written(clones, capsys, lost, message):
    (clones / lost).rename(clones / "elsewhere")
    with pytest.raises(SystemExit, match="2"):
        convert_documents.main([str(clones), str(clones / "out")])
    assert message in capsys.readouterr().err and not (clones / "out").exists()
