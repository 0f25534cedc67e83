"""A run's fingerprints: the digests of its inputs that `run.json` and `search.json` keep, and how they are compared.

| name | what it identifies |
|---|---|
| `train`, `validation`, `validation_suite`, `test.NAME`, `suites.NAME` | The data. |
| `slices` | The setting `data.slices`, if the worst slice chooses the best checkpoint. |
| `method` | The code of a method that the user wrote. |
| `model.SETTING` | The content of the model that the setting names, such as `model.encoder`. |
| `commit.OWNER/NAME` | The commit at which a Hub model is read. A resumed run reads the same commit. |
| `inner_precision` | The precision in which a teacher or a shallow expert is trained. A resumed run uses the same. |
"""

from collections.abc import Mapping

from nli_dist.run.old_runs.records import WEIGHTS_ONLY

MODEL, COMMIT, INNER_PRECISION = "model.", "commit.", "inner_precision"
TEST, SUITE, VALIDATION_SUITE = "test.", "suites.", "validation_suite"
TEST_DATA = (TEST, SUITE)
"""The prefixes of the data that chooses nothing, and so may change until the run has finished."""

_DESCRIPTIONS = {
    "method": "the code of its method",
    "model.encoder": "its encoder",
    "model.train.init_from": "the model that it starts from",
    "model.method.teacher": "its teacher",
    "model.train.teacher": "its teacher",
    "model.data.augment.teacher": "the teacher that labels its rows",
    "model.debias.expert": "its expert",
}


def with_prefix(prefix: str, fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Return the fingerprints whose names start with the prefix, with the prefix removed."""
    return {name.removeprefix(prefix): value for name, value in fingerprints.items() if name.startswith(prefix)}


def changed_inputs(
    before: Mapping[str, str], now: Mapping[str, str], places: Mapping[str, str], *, with_tests: bool
) -> list[str]:
    """Return a phrase for each input whose fingerprint has changed. `places` gives the paths of models, for the phrases."""
    # A record without `model.` fingerprints was written by an earlier release, and is compared by its old ones.
    ignored = (COMMIT, INNER_PRECISION, *(WEIGHTS_ONLY if with_prefix(MODEL, before) else [MODEL]))
    ignored += () if with_tests else TEST_DATA
    changed = [name for name in {**before, **now} if not name.startswith(ignored) and before.get(name) != now.get(name)]
    return [_describe_change(name, places) for name in changed]


def _describe_change(name: str, places: Mapping[str, str]) -> str:
    current_names = WEIGHTS_ONLY.get(name, (name,))
    setting = name.removeprefix(MODEL) if name.startswith(MODEL) else f"data.{name}"
    place = next((f" ({places[each]})" for each in current_names if each in places), "")
    return f"{_DESCRIPTIONS.get(current_names[0], setting)} has changed{place}"
