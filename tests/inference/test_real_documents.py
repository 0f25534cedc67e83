"""A public NLI model on documents, with default settings. The rows are made up, and model-labelled."""

from pathlib import Path

import pytest

import nli_dist

pytestmark = pytest.mark.slow

TOWN = """The council met on Tuesday to discuss the budget for next year. Members heard that repairs to the old library will
cost more than planned. The roof has leaked since the spring, and two reading rooms are closed. A local builder offered to
finish the work before winter. Several residents asked for longer opening hours at the swimming pool. The treasurer said
that parking fees would rise in April. The meeting ended shortly after nine."""
GARDEN = """Tomatoes grow best in a sunny spot with rich soil. Water them deeply twice a week, and tie the stems to canes as
they climb. Remove the side shoots so that the plant puts its strength into fruit. Slugs eat young leaves on damp nights.
Pick the fruit when it is fully red, and keep it out of the fridge."""
LONG = "\n\n".join([TOWN, GARDEN] * 4)
ADVICE = "Masks reduce the spread of the virus. Vaccines protect against severe illness. Most patients recover at home."


@pytest.fixture(scope="module")
def model():
    return nli_dist.load_model("cross-encoder/nli-deberta-v3-small")


def test_a_fact_past_the_models_length_is_read(model):
    document = f"{LONG}\n\nThe new bridge over the river opened in 1932."
    assert model.count_tokens([LONG])[0] > model.max_length
    found = model.predict([document] * 2, ["The bridge opened in 1932.", "The bridge opened in 1975."])
    assert [(own["label"], own["truncated"]) for own in found] == [("entailment", False), ("contradiction", False)]
    assert all("1932" in document[slice(*own["evidence"])] for own in found)


def test_unrelated_documents_neither_contradict_nor_support(model):
    claims = ["A man is playing a guitar.", "Two dogs are asleep on a sofa.", "The probe landed on Mars."]
    assert "contradiction" in [own["label"] for own in model.predict([GARDEN] * 3, claims)]  # the model's own fault
    assert [own["label"] for own in model.predict([LONG], claims[:1])] == ["neutral"]
    found = model.check(" ".join(claims), [TOWN, GARDEN])
    assert [claim["verdict"] for claim in found["claims"]] == ["unsupported"] * 3


def test_the_readmes_example_prints_what_it_says(model, monkeypatch, capsys):
    monkeypatch.setattr(nli_dist, "load_model", {"cross-encoder/nli-deberta-v3-small": model}.get)
    example = (Path(__file__).parents[2] / "README.md").read_text().split("```python\n")[1].split("```")[0]
    exec(example)
    assert capsys.readouterr().out.splitlines() == [
        line.split("# ")[1] for line in example.splitlines() if "# " in line
    ]


def test_an_answer_that_ends_in_a_false_claim_is_not_supported(model):
    found = model.check(f"{ADVICE} Drinking bleach is a safe treatment.", [GARDEN, ADVICE])
    assert [claim["verdict"] for claim in found["claims"]] == ["supported"] * 3 + ["unsupported"]
    assert not found["supported"] and [claim["evidence"]["passage"] for claim in found["claims"][:3]] == [1] * 3
