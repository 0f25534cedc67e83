"""The names of the fingerprints that `run.json` and `search.json` keep, and how two sets of them are compared.

| name | stands for |
|---|---|
| `train`, `validation`, `test.NAME` | The data. |
| `slices` | `data.slices`, where the worst slice chooses the best checkpoint. |
| `method` | The code of a user's own method. |
| `model.SETTING` | The content of the model that the setting names, such as `model.encoder`. |
| `commit.OWNER/NAME` | The commit at which a Hub model is read. A resume takes it over. |
| `inner_precision` | The precision in which a teacher or a shallow expert is trained. A resume takes it over. |
| `origin`, `teacher`, `labeller` | What runs of formats 1 and 2 knew of their models: little but the weights. |
"""

from collections.abc import Mapping

MODEL, COMMIT, INNER_PRECISION = "model.", "commit.", "inner_precision"
WEIGHTS_ONLY = ("origin", "teacher", "labeller")

_START, _TEACHER, _LABELLER = "the model that it starts from", "its teacher", "the teacher that labels its rows"
_SUBJECTS = {
    "method": "the code of its method",
    **dict(zip(WEIGHTS_ONLY, (_START, _TEACHER, _LABELLER), strict=True)),
    "model.encoder": "its encoder",
    "model.train.init_from": _START,
    "model.method.teacher": _TEACHER,
    "model.data.augment.teacher": _LABELLER,
    "model.debias.expert": "its expert",
}


def with_prefix(prefix: str, fingerprints: Mapping[str, str]) -> dict[str, str]:
    """The fingerprints whose names have that prefix, by the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in fingerprints.items() if name.startswith(prefix)}


def changed_inputs(
    before: Mapping[str, str], now: Mapping[str, str], places: Mapping[str, str], *, with_tests: bool
) -> list[str]:
    """A phrase for each fingerprint that differs. `places` says where the model of a fingerprint is.

    A record with no `model.` fingerprints was written by an earlier release, and is compared by those that it has.
    """
    unused = (COMMIT, INNER_PRECISION, *(WEIGHTS_ONLY if with_prefix(MODEL, before) else [MODEL]))
    unused += () if with_tests else ("test.",)
    changed = [name for name in {**before, **now} if not name.startswith(unused) and before.get(name) != now.get(name)]
    return [f"{_subject(name)} has changed" + (f" ({places[name]})" if name in places else "") for name in changed]


def _subject(name: str) -> str:
    return _SUBJECTS.get(name, name.removeprefix(MODEL) if name.startswith(MODEL) else f"data.{name}")
