"""`data.long`: rows that do not fit, in training, for teachers, in evaluations and in `curate`."""

import copy
import json
from random import Random

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest

import nli_dist
from nli_dist import InputError
from nli_dist.data.corpus import column_matrix
from nli_dist.data.stages.window_choice import WindowChooser
from nli_dist.data.synthetic import generate
from nli_dist.data.tokens import PairLimit
from nli_dist.evaluation.debias import Debias
from nli_dist.evaluation.scores import Evaluation
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.labels import BINARY, NLI
from nli_dist.models.pretrained import Architecture
from nli_dist.reports.notes import set_notes
from nli_dist.run.execute import prepare_run
from nli_dist.run.identity import claim
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.text.evidence import alternatives, located, window_around
from nli_dist.text.windows import Document
from nli_dist.training.setup import new_method
from nli_dist.training.validation import validate
from tests.support.checkers import by_words, ruled, save_speller
from tests.support.jobs import InThisGroup, local_job, prepare_here, run_here
from tests.support.threads import on_threads
from tests.support.tiny import texts, write_rows

LENGTH = 32
FILLER = [
    f"A {who} is wearing {colour}."
    for who in ("chef", "tourist", "farmer", "student")
    for colour in ("red", "blue", "green", "black")
]
CLAIM, PROOF, DENIAL = "The girl is singing.", "The girl is singing today.", "The girl is not singing."
TEMPTING = "The girl is eating."


def document(**placed):
    """Return the filler with sentences put in before some of its own, as in `at3="A fact."`."""
    return " ".join(text for n, each in enumerate(FILLER) for text in (placed.get(f"at{n}"), each) if text)


def row(label, premise, hypothesis=CLAIM, **more):
    return {"premise": premise, "hypothesis": hypothesis, "label": label, **more}


def hidden(rows):
    return [each | {"premise": document(at12=each["premise"])} for each in rows]


@pytest.fixture(scope="module")
def limit(encoders):
    return PairLimit(Architecture.named(encoders("bert")).tokenizer, LENGTH)


@pytest.fixture
def choose(limit):
    def by_rule(table):
        answers = [by_words(*pair) for pair in zip(*texts(table.to_pylist()), strict=True)]
        return np.log(answers), np.zeros(len(table), bool)

    def choose(label, premise, hypothesis=CLAIM, evidence=None, labels=NLI, asks=False):
        chooser = WindowChooser(limit, labels, "gold", 0, (lambda: by_rule) if asks else None)
        (choice,) = chooser.choose(pa.Table.from_pylist([row(label, premise, hypothesis, gold=json.dumps(evidence))]))
        assert all(limit.count(pair[:2]).sum() <= limit.room for pair in choice.pairs)
        return choice.pairs

    return choose


@pytest.fixture
def config(recipe, tmp_path):
    def make(rows, name="run", **settings):
        own = {"output_dir": tmp_path / name, "data.train": write_rows(tmp_path / "train.jsonl", rows), "data.test": {}}
        return resolve_config(recipe, own | {"data.max_length": LENGTH, "train.max_steps": 2} | settings)

    return make


@pytest.fixture
def job(config, process_group):
    return lambda rows, name="run", **settings: local_job(config(rows, name, **settings).model_dump(), [])


def rows_of(job):
    return pa.concat_tables(job.train.rows.shards).to_pylist()


def test_evidence_is_a_text_a_list_or_alternatives():
    assert alternatives("a b") == alternatives(["a b ", None]) == alternatives('["a b"]') == [["a b"]]
    assert alternatives([["a", "b"], [], ["c"]]) == [["a", "b"], ["c"]]
    assert alternatives(None) == alternatives("") == alternatives([]) == []
    assert located([["One", "gone"], ["two  three", "One"]], "One two\nthree") == [[(4, 13), (0, 3)]]
    with pytest.raises(ValueError, match="list of texts"):
        alternatives([3, 4])


def test_a_window_is_filled_around_its_evidence_which_is_not_always_in_the_middle(limit):
    text = document(at8=PROOF)
    (spans,) = located(PROOF, text)
    windows = {window_around(Document(text, limit.count), spans, 24, Random(seed)) for seed in range(20)}
    assert all(each in text and PROOF in each and limit.count([each])[0] == 24 for each in windows)
    assert len(windows) >= 3


def test_gold_evidence_beats_shared_words_and_distant_pieces_are_joined(choose):
    pieces = ["A woman is in the kitchen.", "A doctor is sleeping."]
    premise = document(at1=pieces[0], at8=PROOF, at15=pieces[1])
    ((window, _, label),) = choose("entailment", premise, evidence=[[" ".join(FILLER[2:8])], pieces[::-1]], asks=True)
    assert label == "entailment" and window.index(pieces[0]) < window.index(pieces[1]) and PROOF not in window
    assert PROOF in choose("entailment", premise, evidence="Not in the premise.")[0].premise


def test_a_row_is_left_out_if_its_proof_or_its_claim_cannot_fit(choose):
    too_much = " ".join(FILLER[:6])
    assert (
        choose("entailment", document(), evidence=too_much)
        == choose("contradiction", document(), evidence=too_much)
        == []
    )
    assert [pair.label for pair in choose("neutral", document(), evidence=too_much)] == ["neutral"] * 2
    assert choose("neutral", document(), "the girl " * 11) == choose("neutral", ". " * 40) == []


def test_a_model_finds_the_window_that_shared_words_miss(choose):
    premise = document(at1=DENIAL, at14=PROOF)
    assert DENIAL in choose("entailment", premise)[0].premise
    assert PROOF in choose("entailment", premise, asks=True)[0].premise


def test_other_windows_are_hard_negatives_and_never_contradictions(choose):
    premise = document(at1=TEMPTING, at13=DENIAL)
    for evidence in (None, DENIAL):
        first, second = choose("contradiction", premise, evidence=evidence)
        assert (DENIAL in first.premise, first.label) == (True, "contradiction")
        assert (TEMPTING in second.premise, second.label) == (True, "non-entailment")
    assert len(choose("contradiction", premise, labels=("entailment", "contradiction"))) == 1
    found = choose("non-entailment", premise, labels=BINARY)
    assert [(DENIAL in each.premise, TEMPTING in each.premise) for each in found] == [(True, False), (False, True)]


def test_with_a_model_an_answer_is_split_and_only_its_weakest_claim_is_taught_as_false(choose):
    premise, true = document(at14=PROOF), f"{FILLER[0]} {CLAIM}"
    found = choose("entailment", premise, true, asks=True)
    assert [(each.hypothesis, each.hypothesis[:-1] in each.premise) for each in found] == [
        (FILLER[0], True),
        (CLAIM, True),
    ]
    assert {each.hypothesis for each in choose("neutral", premise, f"{true} {TEMPTING}", asks=True)} == {TEMPTING}
    assert {each.hypothesis for each in choose("neutral", premise, true)} == {true}


@pytest.mark.slow
def test_a_run_trains_on_windows_and_counts_what_became_of_its_long_rows(job, tmp_path, caplog):
    short, proof = generate(20, 0), "A doctor is sleeping."
    long = [
        row("entailment", document(at1=PROOF, at15=proof), id="a", gold=[proof], w=2),
        row("neutral", document(at9=TEMPTING), "A boy is running.", id="b", gold=[], w=3),
        row("neutral", document(), "the girl " * 20, id="c", gold=[], w=1),
    ]
    sets = [write_rows(tmp_path / "short.jsonl", short), {"path": write_rows(tmp_path / "long.jsonl", long)}]
    sets[1]["columns"] = {"weight": "w"}
    made = job([], **{"data.train": sets, "data.evidence": "gold"})
    windows = [each for each in rows_of(made) if each["training_set"] == 1]
    assert sorted((each["id"], each["weight"]) for each in windows) == [('"a"', 2), ('"b"', 3), ('"b"', 3)]
    assert len({each["nli_dist:group"] for each in windows}) == 2
    assert [proof in each["premise"] for each in windows if each["label"] == "entailment"] == [True]
    assert made.train.statistics().longer_than(LENGTH - 3) == 0 and "1 row is left out of training" in caplog.text
    metrics = run_here(made)
    assert metrics["train"] == {"n": 23, "skipped": 0, "bad_rows": 0, "truncated": 0, "windowed": 2, "too_long": 1}
    assert "train: 1 pair was too long, and left out." in set_notes(Evaluation.model_validate(metrics))


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["train.teacher", "train.init_from"])
def test_the_teacher_or_the_initial_model_chooses_in_any_process(config, trained, setting):
    class Elsewhere(InThisGroup):
        def map_shards(self, work, *arguments, **options):
            return super().map_shards(cloudpickle.loads(cloudpickle.dumps(work)), *arguments, **options)

    claims = [f"The girl is {what}." for what in ("singing", "running", "eating", "sleeping")]
    rows = [row("entailment", document(at1=each), each) for each in claims] + generate(20, 0)
    found = rows_of(prepare_run(plan_run(config(rows, **{setting: trained()})), Elsewhere()))
    model, best = nli_dist.load_model(trained()), []
    for each in rows[:4]:
        text, claim_text = each["premise"], each["hypothesis"]
        windows = [text[start:end] for start, end in Document(text, model.count_tokens).windows(24, 24)]
        answers = model.predict(windows, [claim_text] * len(windows))
        best.append(windows[np.argmax([answer["probabilities"]["entailment"] for answer in answers])])
    assert texts(found[:4])[0] == best and texts(found[4:]) == texts(rows[4:])
    assert any(each not in window for each, window in zip(claims, best, strict=True)), "words would choose the same"


@pytest.mark.slow
def test_a_set_without_long_rows_keeps_the_cache_entries_of_runs_that_cut(config, trained, process_group):
    settings = {"train.teacher": trained(), "data.augment": {"edits": 0.2, "teacher": {"train": {"max_steps": 1}}}}
    new, old = (prepare_here(plan_run(config(generate(30, 0), **settings), run_format=number)) for number in (4, 3))
    assert (new.config.data.long, old.config.data.long) == ("auto", "cut")
    assert (new.train, new.validation, new.schedule, new.expert) == (
        old.train,
        old.validation,
        old.schedule,
        old.expert,
    )


@pytest.mark.slow
def test_a_run_that_began_before_data_long_goes_on_cutting(config, process_group, tmp_path):
    rows = hidden(generate(6, 1)) + generate(20, 0)
    settings = config(rows, **{"data.validation": write_rows(tmp_path / "dev.jsonl", hidden(generate(9, 2)))})
    plan = plan_run(settings, run_format=3)
    claim(plan.folder, plan.config, plan.fingerprints, plan.run_format)
    metrics = run_here(began := prepare_here(plan))
    assert (metrics["train"]["truncated"], metrics["sets"]["validation"]["truncated"]) == (6, 9)
    record = plan.folder.identity.read_json()
    del record["config"]["data"]["long"]
    plan.folder.identity.write_json(record)
    resumed = local_job(settings.model_dump(), [])
    assert resumed.train == began.train and texts(rows_of(resumed)) == texts(rows)
    with pytest.raises(InputError, match=r'data\.long was "cut", now "window"'):
        local_job(settings.model_dump(), ["data.long=window"])


@pytest.mark.slow
def test_rows_with_other_labels_are_read_whole_up_to_the_encoders_limit(job, config, caplog):
    names = {"data.labels": {"entailment": "a", "neutral": "b", "contradiction": "c"}}
    rows = [*hidden(generate(5, 1)), *generate(20, 0), row("neutral", document() * 2)]
    made = job(rows, **names)
    assert texts(rows_of(made)) == texts(rows[:-1]) and made.long.too_long == 1
    assert new_method(made, made.origin.architecture()).encoder.max_length == 160
    assert "are read whole, up to 160 tokens" in caplog.text and "1 row is left out" in caplog.text
    assert (
        run_here(made)["train"]["truncated"] == 0 and nli_dist.load_model(made.config.output_dir).max_length == LENGTH
    )
    with pytest.raises(InputError, match=r"data\.long=window needs NLI's labels"):
        plan_run(config(rows, "other", **names, **{"data.long": "window"}))


def test_bad_evidence_and_a_set_that_would_mostly_be_lost_are_refused(config, job):
    rows = generate(9, 0)
    with pytest.raises(InputError, match=r"data\.evidence names the column 'gold', which .* lacks"):
        plan_run(config(rows, **{"data.evidence": "gold"}))
    with pytest.raises(InputError, match=r"the column 'gold' has \[3, ?4\]"):
        plan_run(config([each | {"gold": [3, 4]} for each in rows], **{"data.evidence": "gold"}))
    long = [each | {"hypothesis": "the girl " * 20} for each in rows]
    with pytest.raises(InputError, match="About 100% of the training rows are too long"):
        plan_run(config(long))
    with pytest.raises(InputError, match="5 of the 9 training rows are too long"):
        job(long[:5] + rows[5:])


def test_plain_three_way_rows_never_gain_a_two_way_label(job):
    rows = [each | {"premise": " ".join([each["premise"]] * 12)} for each in generate(30, 0)]
    assert set(job(rows).train.rows.label_counts) == set(NLI)


@pytest.mark.slow
def test_a_teacher_reads_all_of_a_row_that_is_too_long_for_it(job, trained):
    teacher = trained(f"data.max_length={LENGTH}", "train.max_steps=4")
    rows = [*hidden(generate(6, 1)), row("-", "a", "the girl " * 78)]
    rows += [each | {"label": "-"} for each in hidden(generate(2, 2))]
    made = job(rows + generate(9, 0), **{"train.teacher": teacher, "data.max_length": 160, "data.long": "cut"})
    cut = np.exp(column_matrix(made.train.read(0)["teacher"]))[:6]
    made = job(rows + generate(9, 0), "auto", **{"train.teacher": teacher, "data.max_length": 160})
    assert (len(made.train), made.train.rows.unlabelled) == (17, 1)
    answers = nli_dist.load_model(teacher).predict(*texts(rows_of(made)))
    expected = np.array([[each["probabilities"][name] for name in NLI] for each in answers])
    np.testing.assert_allclose(np.exp(column_matrix(made.train.read(0)["teacher"])), expected, atol=1e-5)
    assert np.abs(cut - expected[:6]).max() > 0.05


@pytest.mark.slow
def test_evaluations_read_long_rows_as_predict_does_on_any_number_of_workers(job, trained, tmp_path):
    rows = [*hidden(generate(20, 5)), *generate(10, 6), row("neutral", document(), "the girl " * 90)]
    made = job(generate(20, 0), **{"data.validation": write_rows(tmp_path / "dev.jsonl", rows)})
    saved = nli_dist.load_model(trained(), max_length=LENGTH)
    model = TrainedClassifier(saved.method, saved.architecture, NLI, None, None, Debias())
    model.default_window = made.window
    right = [answer["label"] == each["label"] for answer, each in zip(model.predict(*texts(rows)), rows, strict=True)]
    assert made.schedule.validation_rows > 3 * len(rows)

    def work(group):
        method, passes = copy.deepcopy(saved.method), []

        def forward(batch):
            passes.append(batch)
            return method(batch)

        return validate(made, method, forward, group, saved.architecture).accuracy, len(passes)

    for size in (1, 3):
        ((accuracy, _),) = set(on_threads(size, work))
        assert accuracy == pytest.approx(np.mean(right))


@pytest.mark.slow
def test_curate_doubts_no_row_that_was_not_read_in_full(tmp_path):
    filler = " ".join(f"Row {n} of the ledger lists rope." for n in range(12))
    rows = [
        row("entailment", f"{filler} The ferry sank.", "The ferry sank."),
        row("contradiction", f"{filler} The ferry sank.", "The ferry sank."),
        row("contradiction", f"{filler} The crew swam ashore.", "Rest helps."),
        row("entailment", f"{filler} {'แมวนอน ' * 12}.", "The ferry sank."),
        row("entailment", filler, "ferry " * 200),
    ]

    def doubts(**options):
        model = ruled(save_speller(tmp_path / "model"), max_length=32, **options)
        nli_dist.curate(write_rows(tmp_path / "a.jsonl", rows), run=model, out=tmp_path / "out")
        return [json.loads(line)["label_doubt"] for line in (tmp_path / "out/rows.jsonl").read_text().splitlines()]

    right, wrong, paraphrase, *unread = doubts()
    assert right < 0.1 and wrong > 0.9 and paraphrase < 0.1 and unread == [None, None]
    assert doubts(long="cut") == [None] * 5
