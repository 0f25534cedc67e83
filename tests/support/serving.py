"""A registry of small models, and a reader of the server's metrics."""

import shutil

from prometheus_client.parser import text_string_to_metric_families

from nli_dist.tracking.client import new_client
from nli_dist.tracking.registry import MODEL_IN_ARTIFACTS

PAIR = {"premise": "A man is in the park.", "hypothesis": "The man is running."}
TOKEN = "a-token-for-these-tests"


def register(run, folder):
    """Make a run's model the next version of `nli`, with stored code that must never run. Return the model's copy."""
    client = new_client()
    if not client.search_registered_models():
        client.create_registered_model("nli")
    copy = shutil.copytree(run / "model", folder / MODEL_IN_ARTIFACTS)
    (folder / "served_model.py").write_text("raise SystemExit('The stored code ran.')")
    client.create_model_version("nli", folder.as_uri())
    return copy


def total(page, metric, /, **labels):
    """Return the sum of a metric's samples that have these labels."""
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    return sum(
        each.value for each in samples if each.name == f"nli_dist_{metric}" and labels.items() <= each.labels.items()
    )
