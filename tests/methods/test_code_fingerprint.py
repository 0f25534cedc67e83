"""A run's record holds a digest of a user's method, and never one of nli-dist's code, which releases may edit."""

from nli_dist.io.cache import digest
from nli_dist.methods import METHODS
from nli_dist.methods.baseline import Baseline
from nli_dist.methods.lookup import code_fingerprint


class Doubled(Baseline):
    def losses(self, outputs, targets):
        return 2 * targets.cross_entropy(outputs["logits"])  # The comment and the quotes do not count.


def test_built_in_methods_have_no_fingerprint():
    assert {code_fingerprint(method) for method in METHODS.values()} == {None}


def test_a_users_fingerprint_leaves_out_the_built_in_base_classes():
    source = (
        "class Doubled(Baseline):\n\n"
        "    def losses(self, outputs, targets):\n"
        "        return 2 * targets.cross_entropy(outputs['logits'])"
    )
    assert code_fingerprint(Doubled) == digest([source])
