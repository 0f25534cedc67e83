import pytest

pytestmark = pytest.mark.slow


def test_the_submitter_can_follow_jobs_and_cannot_read_secrets(kubernetes):
    kubernetes.must("create", "secret", "generic", "kept", "--from-literal=key=value")
    kubernetes.must("get", "rayjobs,pods,events", config=kubernetes.submitter)
    for arguments in (
        ["get", "secret", "kept"],
        ["get", "secrets"],
        ["get", "rayjobs", "--namespace=default"],
        ["delete", "raycluster", "nli-dist", "--dry-run=server"],
    ):
        assert "Forbidden" in kubernetes.kubectl(*arguments, config=kubernetes.submitter).stderr, arguments
