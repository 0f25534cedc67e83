from hypothesis import example, given, settings
from hypothesis import strategies as st

from nli_dist.tracking.names import with_mlflow_keys


def test_ordinary_names_stay_as_they_are():
    names = {"test/f1_not enough info": 1, "rp&rh/accuracy": 2, "test/f1_蕴含": 3}
    assert list(with_mlflow_keys(names)) == ["test/f1_not enough info", "rp_rh/accuracy", "test/f1_蕴含"]


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.sets(st.text("a_./ :&👍", max_size=5)))
@example({"w/", "w", "http://schema.org/true", "👍", "👎", "_", "x" * 300, "x" * 301, "a/./b", "../.."})
def test_every_name_gets_a_key_of_its_own_that_mlflow_accepts(labels):
    from mlflow.utils.validation import _validate_metric

    names = {name: 1 for label in labels for name in (label, f"test/f1_{label}")}
    keys = with_mlflow_keys(names)
    assert len(keys) == len(names)
    for key in keys:
        _validate_metric(key, 1.0, 0, 0)
