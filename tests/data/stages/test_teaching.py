"""Teachers: any MODEL or a run of their own, and rows that have no label."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax

import nli_dist
from nli_dist import InputError
from nli_dist.data.corpus import column_matrix
from nli_dist.data.rows import SHARD_ROWS
from nli_dist.data.synthetic import generate
from nli_dist.labels import NLI
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.run.teachers import NamedTeacher
from tests.support.classifiers import save_classifier
from tests.support.jobs import local_job, run_here
from tests.support.own import two_way
from tests.support.tiny import texts, write_rows

DEBIASED = "debias={rule: expert, strength: 0.8}"


@pytest.fixture
def student(recipe, tmp_path):
    def make(teacher, name="run", **settings):
        method = {"name": "distill", "teacher": teacher}
        return local_job(recipe, {"output_dir": tmp_path / name, "method": method} | settings)

    return make


def answers(job):
    return np.exp(column_matrix(job.train.read(0)["teacher"]))


def predicted(model, job, labels=NLI):
    rows = pa.concat_tables(job.train.rows.shards).to_pylist()
    return np.array([[each["probabilities"][name] for name in labels] for each in model.predict(*texts(rows))])


def test_a_teachers_rule_passes_into_a_student_that_can_be_exported(student, trained, tmp_path):
    teacher = shutil.copytree(trained(DEBIASED), tmp_path / "teacher")
    job = student(teacher, **{"train.max_steps": 2})
    np.testing.assert_allclose(answers(job), predicted(nli_dist.load_model(teacher), job), atol=1e-6)
    uncalibrated = softmax(np.log(answers(job)) * nli_dist.load_model(teacher).temperature, axis=1)
    assert np.abs(uncalibrated - predicted(nli_dist.load_model(trained("debias.calibrate=false")), job)).max() > 0.1
    assert run_here(job)["debias"]["rule"] == "none"
    shutil.rmtree(teacher)
    nli_dist.export(tmp_path / "run", tmp_path / "exported")
    found = (predicted(nli_dist.load_model(tmp_path / name), job) for name in ("run", "exported"))
    np.testing.assert_allclose(*found, atol=1e-5)


def test_a_hugging_face_teacher_has_its_own_tokenizer_and_order_of_labels(student, tmp_path):
    folder, order = save_classifier(tmp_path / "stock", "roberta"), ["neutral", "contradiction", "entailment"]
    job = student(folder, **{"method.teacher_labels": order})
    np.testing.assert_allclose(answers(job), predicted(nli_dist.load_model(folder, labels=order), job), atol=1e-6)


def test_a_two_way_student_gets_the_sum_of_the_other_two(student, trained, tmp_path):
    job = student(trained(), data={"train": two_way(tmp_path, 60, 0), "validation": 10})
    three = predicted(nli_dist.load_model(trained()), job)
    np.testing.assert_allclose(answers(job), np.stack([three[:, 0], three[:, 1:].sum(1)], 1), atol=1e-6)


def test_unlabelled_rows_are_taught_and_dropped_ones_stay_dropped(student, recipe, trained, tmp_path, caplog):
    rows = generate(60, 3)
    some = rows[:30] + [
        row | {"label": label} for row, label in zip(rows[30:], ["", "-", None, "spam"] * 3, strict=False)
    ]
    bare = [{name: row[name] for name in ("premise", "hypothesis")} for row in rows[42:]]
    sets = [
        write_rows(tmp_path / "bare.jsonl", bare),
        {"path": write_rows(tmp_path / "a.jsonl", some), "labels": {"spam": "-"}},
    ]
    job = student(trained(), **{"data.train": sets, "train.max_steps": 2})
    guessed = job.train.read(0)["labelled_by_teacher"].to_numpy() == 1
    assert (len(job.train), guessed.sum(), job.train.statistics().rows) == (57, 27, 30)
    expected = predicted(nli_dist.load_model(trained()), job)
    np.testing.assert_allclose(answers(job), expected, atol=1e-6)
    assert (job.train.read(0)["label"].to_numpy() == expected.argmax(1))[guessed].all()
    assert "has no label column, so the teacher labels all its rows" in caplog.text
    metrics = run_here(job)
    assert (metrics["added"]["unlabelled"]["n"], metrics["train"]["skipped"]) == (27, 3)
    assert len(local_job(recipe, {"output_dir": tmp_path / "plain", "data.train": sets[1]}).train) == 30


def test_a_teacher_is_loaded_once_for_each_pass_over_many_shards(student, trained, tmp_path, monkeypatch):
    loads, load = [], NamedTeacher.load
    monkeypatch.setattr(NamedTeacher, "load", lambda teacher: loads.append(teacher) or load(teacher))
    rows = [row | {"premise": f"{number} {row['premise']}"} for number, row in enumerate(generate(SHARD_ROWS + 100, 4))]
    rows[0]["label"] = rows[-1]["label"] = "-"
    job = student(trained(), **{"data.train": write_rows(tmp_path / "large.jsonl", rows)})
    assert len(job.train.tokens.sizes) == 2
    assert len(loads) == 2  # One pass labels the rows, and one makes the column.


def test_a_hold_out_takes_labelled_rows_and_keeps_their_premises_from_unlabelled_ones(student, trained, tmp_path):
    rows = generate(90, 3)
    file = write_rows(tmp_path / "a.jsonl", rows + [row | {"label": "-", "hypothesis": "It is."} for row in rows])
    job = student(trained(), data={"train": file, "validation": 20})
    held, kept = (pa.concat_tables(each.rows.shards).to_pydict() for each in (job.validation, job.train))
    assert "It is." not in held["hypothesis"] and "It is." in kept["hypothesis"]
    assert not set(held["premise"]) & set(kept["premise"])


def test_a_teacher_given_by_its_settings_is_trained_once_for_all_seeds(student, encoders, process_group, caplog):
    caplog.set_level("INFO", "nli_dist")
    teacher = {"encoder": encoders("roberta"), "train": {"max_steps": 3}, "debias": {"rule": "expert", "strength": 0.5}}
    first, second = (student(teacher, f"run{seed}", seed=seed) for seed in (1, 2))
    (said,) = [message for message in caplog.messages if "Training the teacher for 3 steps" in message]
    folder = said.rpartition(" in ")[2].rstrip(".")
    model = nli_dist.load_model(folder)
    assert (model.architecture.config.model_type, model.debias.strength, model.method_name) == (
        "roberta",
        0.5,
        "baseline",
    )
    np.testing.assert_allclose(answers(first), predicted(model, first), atol=1e-6)
    assert first.train == second.train


@pytest.mark.slow
def test_conf_regs_own_teacher_is_the_runs_baseline(recipe, trained, tmp_path):
    job = local_job(recipe, [f"output_dir={tmp_path}", "method.name=conf_reg"])
    np.testing.assert_allclose(answers(job), predicted(nli_dist.load_model(trained()), job), atol=1e-6)


def test_a_resume_is_refused_if_the_teacher_has_changed(student, trained, tmp_path):
    teacher = shutil.copytree(trained(), tmp_path / "teacher")
    run_here(student(teacher, **{"train.max_steps": 2}))
    card = teacher / "model/nli_dist.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"debias": {"rule": "expert", "strength": 0.3}}))
    with pytest.raises(InputError, match="its teacher has changed"):
        student(teacher, **{"train.max_steps": 2})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("method.name=distill", "method.teacher is required"),
        ("method={name: distill, teacher: ./nowhere}", "method.teacher: There is no model in"),
        ("method={name: distill, teacher: {data: {train: other.csv}}}", "method.teacher: It cannot set data.train"),
        ("method={name: conf_reg, teacher: {train: {lrr: 1}}}", "method.teacher: Unknown key 'train.lrr'"),
    ],
)
def test_a_teacher_that_cannot_be_had_is_refused_by_the_plan(recipe, tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        plan_run(resolve_config(recipe, [f"output_dir={tmp_path}", setting]))


def test_a_teacher_with_other_labels_is_refused_until_they_are_renamed(student, trained):
    names = {"entailment": "yes", "neutral": "maybe", "contradiction": "no"}
    with pytest.raises(InputError, match=r"this run has maybe, no, yes.*method\.teacher_labels"):
        student(trained(), **{"data.labels": names})
    job = student(trained(), **{"data.labels": names, "method.teacher_labels": names})
    expected = predicted(nli_dist.load_model(trained()), job, ["neutral", "contradiction", "entailment"])
    np.testing.assert_allclose(answers(job), expected, atol=1e-6)


def thai(count, label):
    """Rows in whose hypotheses the tests' tokenizers know nothing."""
    return [row | {"hypothesis": "แมวนอน" + "ก" * (n % 50), "label": label} for n, row in enumerate(generate(count, 7))]


def test_a_labelled_row_that_the_teacher_cannot_read_learns_its_own_label(student, trained, tmp_path, caplog):
    rows = generate(30, 3) + thai(2, "neutral") + thai(1, "non-entailment")
    job = student(trained(), **{"data.train": write_rows(tmp_path / "a.jsonl", rows)})
    np.testing.assert_allclose(answers(job)[30:], [[0, 1, 0], [0, 1, 0], [0, 0.5, 0.5]], atol=1e-6)
    expected = nli_dist.load_model(trained()).predict(*texts(rows[:30]))
    np.testing.assert_allclose(answers(job)[:30], [[e["probabilities"][n] for n in NLI] for e in expected], atol=1e-6)
    assert "in 3 training rows" in caplog.text


def test_unlabelled_rows_that_the_teacher_cannot_read_are_dropped_and_counted(student, trained, tmp_path, caplog):
    bare = [row | {"label": "-"} for row in generate(10, 4)]
    rows = thai(SHARD_ROWS + 5, "-") + generate(30, 3) + bare  # the first shard is left empty
    job = student(trained(), **{"data.train": write_rows(tmp_path / "a.jsonl", rows), "train.max_steps": 2})
    assert texts(pa.concat_tables(job.train.rows.shards).to_pylist()) == texts(rows[-40:])
    metrics = run_here(job)
    assert (metrics["added"]["unlabelled"]["n"], metrics["train"]["skipped"]) == (10, SHARD_ROWS + 5)
    assert "2,053 rows are left out of training" in caplog.text


def test_a_teacher_that_can_read_no_row_is_refused(student, trained, tmp_path):
    rows = [row for label in NLI for row in thai(5, label)]
    with pytest.raises(InputError, match="can read none of the training rows"):
        student(trained(), **{"data.train": write_rows(tmp_path / "a.jsonl", rows)})


@pytest.mark.parametrize("family", ["deberta-v2", "roberta"])
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_teacher_answers_in_the_precision_asked_for(student, tmp_path, family, precision):
    folder = save_classifier(tmp_path / "stock", family)
    settings = {"method.teacher_labels": list(NLI)}
    exact = answers(student(folder, "exact", **settings))
    rounded = answers(student(folder, "rounded", **settings, **{"train.teacher_precision": precision}))
    assert 1e-5 < np.abs(rounded - exact).max() < 0.1


def test_any_method_can_add_a_teachers_loss_to_its_own(recipe, trained, tmp_path):
    def first_step(name, *settings):
        job = local_job(recipe, [f"output_dir={tmp_path / name}", "method.name=ldcrn", "train.max_steps=2", *settings])
        run_here(job)
        return job.folder.history.read()[0]

    alone, taught = first_step("alone"), first_step("taught", f"train.teacher={trained()}", "train.teacher_weight=3")
    assert taught["fused_loss"] == alone["fused_loss"] and taught["grad_norm"] != alone["grad_norm"]
    assert taught["loss"] == pytest.approx(alone["loss"] + 3 * taught["teacher_loss"])


def test_train_teacher_labels_derived_rows_but_does_not_join_a_method_that_has_one(recipe, student, trained, tmp_path):
    job = local_job(recipe, [f"output_dir={tmp_path}/a", f"train.teacher={trained()}", "data.augment.edits=0.2"])
    assert job.added["edits"].n == 41
    np.testing.assert_allclose(answers(job), predicted(nli_dist.load_model(trained()), job), atol=1e-6)
    with pytest.raises(InputError, match="distill has a teacher of its own"):
        student(trained(), **{"train.teacher": trained()})
