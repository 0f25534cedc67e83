import json

import pytest

from nli_dist.data.generated import generate
from tests.support.commands import run


def test_the_generated_labels_follow_from_the_facts_and_the_cue_is_planted():
    cues = {"Clearly": "entailment", "Today": "neutral", "Actually": "contradiction"}
    for share in (0.0, 0.8):
        rows = generate(2000, 0, share)
        assert sum(cues[row["hypothesis"].split()[0]] == row["label"] for row in rows) / 2000 == pytest.approx(
            share, abs=0.03
        )
    for row in rows:
        claim = row["hypothesis"].split(" is ")[1].rstrip(".")
        if claim.removeprefix("not ") in row["premise"]:
            assert row["label"] == ("contradiction" if claim.startswith("not ") else "entailment")


@pytest.mark.slow
def test_the_demo_trains_three_methods_on_bert_tiny_and_compares_them(tmp_path):
    command = run("demo", "--out", "demo", "train.max_steps=12", cwd=tmp_path)
    assert "The corpus is generated" in command.out and "misleading" in command.out
    assert "Comparison with baseline" in (tmp_path / "demo/report.html").read_text()
    for method in ("baseline", "ldcrn", "multihead"):
        metrics = json.loads((tmp_path / "demo" / method / "metrics.json").read_text())
        assert (metrics["method"], metrics["workers"], metrics["packed"], metrics["steps"]) == (method, 2, True, 12)
        row = next(line for line in command.out.splitlines() if line.startswith(method))
        assert f"{100 * metrics['sets']['misleading']['accuracy']:.1f}" in row
