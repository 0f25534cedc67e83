"""Each loss against values worked out with plain Python floats."""

import math

import pytest
import torch

from nli_dist.config.schema import MethodSection
from nli_dist.data.synthetic import generate
from nli_dist.methods import METHODS
from nli_dist.methods.factory import build_method, method_options
from nli_dist.methods.multihead import contrastive_loss
from nli_dist.methods.targets import Targets
from nli_dist.methods.teacher_loss import with_teacher_loss
from nli_dist.models.pretrained import Architecture
from nli_dist.training.setup import fit_initial_state, new_method
from tests.support.jobs import local_job
from tests.support.tiny import least_settings, read_lines, texts

Z = [[2.0, 0.0, -1.0], [0.5, 0.5, 1.5], [0.0, 3.0, 1.0]]
PAIR = [[1.0, 1.0, 0.0], [0.0, 0.0, 0.0], [-1.0, 2.0, 0.5]]
HYPOTHESIS = [[0.0, 2.0, 0.0], [1.0, 0.0, 4.0], [0.3, 0.2, 0.1]]
GOLD = [0, 2, 0]
TARGETS = Targets(
    torch.tensor(GOLD), {"length_difference": torch.tensor([10.0, 2.0, 6.0]), "overlap": torch.tensor([0.5, 1.0, 0.0])}
)
OUTPUTS = {"logits": torch.tensor(Z), "pair_logits": torch.tensor(PAIR), "hypothesis_logits": torch.tensor(HYPOTHESIS)}


def ce(logits):
    return sum(math.log(sum(map(math.exp, row))) - row[gold] for row, gold in zip(logits, GOLD, strict=True)) / 3


@pytest.fixture
def make(encoders):
    def make(name, **settings):
        torch.manual_seed(0)
        encoder = Architecture.named(encoders("bert"), 0.0).pretrained(encoders("bert"), 64)
        return build_method(method_options(MethodSection(**least_settings(name) | settings)), encoder, 3)

    return make


def floats(terms):
    return {name: value.item() for name, value in terms.items()}


def test_baseline(make):
    assert floats(make("baseline").losses(OUTPUTS, TARGETS)) == pytest.approx({"loss": ce(Z)})


def test_ldcrn(make):
    terms = {"fused_loss": ce(Z), "pair_loss": ce(PAIR), "hypothesis_loss": ce(HYPOTHESIS)}
    expected = {"loss": ce(Z) + 0.3 * ce(PAIR) + 0.7 * ce(HYPOTHESIS), **terms}
    assert floats(make("ldcrn", **{"lambda": 0.3}).losses(OUTPUTS, TARGETS)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "loss", "rules"),
    [
        ({"fusion": "sum"}, ce(Z) + (ce(PAIR) + ce(HYPOTHESIS)) / 2, ("void", "branch", "pair")),
        ({"fusion": "none"}, (ce(PAIR) + ce(HYPOTHESIS)) / 2, ("pair",)),
        ({"pair_loss": False}, ce(Z) + ce(HYPOTHESIS) / 2, ("void", "branch")),
        ({"hypothesis_loss": False}, ce(Z) + ce(PAIR) / 2, ("void",)),
        ({"lambda": 1}, ce(Z) + ce(PAIR), ("void",)),
    ],
)
def test_ldcrn_ablations_and_the_rules_they_leave(make, settings, loss, rules):
    method = make("ldcrn", **settings)
    assert method.losses(OUTPUTS, TARGETS)["loss"].item() == pytest.approx(loss)
    assert method.options.rules == rules


def test_contrastive_loss():
    # Unit vectors (1, 0), (0, 1) and (0.6, 0.8). Rows 0 and 2 share a label; row 1 has no positive and adds 0.
    projections, tau = torch.tensor([[2.0, 0.0], [0.0, 5.0], [3.0, 4.0]]), 0.5
    first = -math.log(math.exp(0.6 / tau) / (math.exp(0.6 / tau) + math.exp(0.0)))
    third = -math.log(math.exp(0.6 / tau) / (math.exp(0.6 / tau) + math.exp(0.8 / tau)))
    assert contrastive_loss(projections, torch.tensor(GOLD), tau).item() == pytest.approx((first + third) / 3)
    # With several positives, a row takes their mean. Among equal vectors, each has a share of 1/3.
    assert contrastive_loss(torch.ones(4, 2), torch.tensor([1, 1, 1, 0]), 1).item() == pytest.approx(0.75 * math.log(3))


def test_a_batch_of_one_row_has_no_contrastive_loss_or_gradient():
    lone = torch.ones(1, 2, requires_grad=True)
    loss = contrastive_loss(lone, torch.tensor([0]), 0.1)
    loss.backward()
    assert loss.item() == 0 and not lone.grad.any()


def test_multihead_standardises_its_targets(make):
    method = make("multihead", length_weight=0.1, overlap_weight=0.2, contrastive_weight=0.3)
    method.target_mean.copy_(torch.tensor([6.0, 0.5]))
    method.target_deviation.copy_(torch.tensor([4.0, 0.25]))  # so the targets are (1, -1, 0) and (0, 2, -2)
    outputs = {
        "logits": torch.tensor(Z),
        "length": torch.tensor([0.0, 1.0, 0.0]),
        "overlap": torch.ones(3),
        "projection": torch.ones(3, 4),
    }
    terms = {"task_loss": ce(Z), "length_loss": 5 / 3, "overlap_loss": 11 / 3, "contrastive_loss": 2 * math.log(2) / 3}
    loss = ce(Z) + 0.1 * 5 / 3 + 0.2 * 11 / 3 + 0.3 * 2 * math.log(2) / 3
    assert floats(method.losses(outputs, TARGETS)) == pytest.approx({"loss": loss, **terms})


def forward(method, rules=()):
    pairs = method.encoder.tokenizer.pairs(*texts(generate(3, 0)))
    return method(method.encoder.pack(method.views(pairs, rules) if rules else method.training_views(pairs)))


def test_reverse_flips_the_encoders_gradient_and_not_the_heads(make):
    gradients = []
    for mode in ("predict", "reverse"):
        method = make("multihead", artifact_heads=mode)
        method.losses(forward(method), TARGETS)["length_loss"].backward()
        gradients.append(
            (method.encoder.model.embeddings.LayerNorm.weight.grad, method.artifact_heads["length"].weight.grad)
        )
    assert gradients[0][0].abs().sum() > 0
    torch.testing.assert_close(gradients[1], (-gradients[0][0], gradients[0][1]))


@pytest.mark.parametrize(
    "overrides",
    [
        "baseline method.input=hypothesis",
        "baseline method.input=premise method.pooling=first_last_avg",
        "ldcrn method.fusion=sum method.label_vectors=none method.void_premise=zero",
        "ldcrn method.fusion=none method.label_vectors=random method.void_premise=random",
        "ldcrn method.fusion=none method.hypothesis_loss=false",
        "ldcrn method.lambda=0",
        "multihead method.contrastive_weight=0 method.length_weight=0",
    ],
)
def test_every_weight_of_an_ablation_gets_a_gradient(recipe, tmp_path, overrides):
    job = local_job(recipe, [f"output_dir={tmp_path}", *f"method.name={overrides}".split()])
    method = new_method(job, Architecture.named(job.config.encoder))
    fit_initial_state(method, job)
    method.losses(forward(method), TARGETS)["loss"].backward()
    assert [name for name, parameter in method.named_parameters() if parameter.grad is None] == []


def test_ldcrn_follows_its_formulas_through_transformers(recipe, tmp_path):
    import transformers

    job = local_job(recipe, [f"output_dir={tmp_path}", "method={name: ldcrn, top_k: 3}"])
    method = new_method(job, Architecture.named(job.config.encoder))
    words = fit_initial_state(method, job).fitted["label_words"]
    assert [label_words[0] for label_words in words[:2]] == ["clearly", "today"] and "actually" in words[2]
    stock, tokenizer = (
        kind.from_pretrained(recipe["encoder"]) for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )

    def enc(*sides, soft=None):
        inputs = tokenizer(*sides, padding=True, return_tensors="pt")
        embedded = stock.embeddings.word_embeddings(inputs.pop("input_ids"))
        if soft is not None:
            embedded[:, 1 : 1 + len(soft)] = soft
        return stock(inputs_embeds=embedded, **inputs).last_hidden_state[:, 0]

    def head(layers, states):
        return torch.tanh(states @ layers.dense.weight.T + layers.dense.bias) @ layers.out.weight.T + layers.out.bias

    with torch.no_grad():
        label_vectors = torch.stack([enc(label_words).mean(0) for label_words in words])
        void = enc(texts(read_lines(tmp_path / recipe["data"]["train"]))[0]).mean(0, keepdim=True)
        premises, hypotheses = texts(generate(3, 0))
        u, v = enc(premises, hypotheses), enc(["a a a"] * 3, hypotheses, soft=label_vectors)
        u_void = enc(["a"] * 3, hypotheses, soft=void)
        fused, shortcut = head(method.fused_head, torch.cat([u, v], 1)), head(method.hypothesis_head, v)
        expected = {
            "void": (fused, head(method.fused_head, torch.cat([u_void, v], 1))),
            "branch": (fused, shortcut),
            "pair": (head(method.pair_head, u), shortcut),
        }
        outputs = forward(method.eval(), ["void"])
    torch.testing.assert_close({rule: method.rule_logits(outputs, rule) for rule in expected}, expected)


def test_ldcrn_can_take_its_vectors_from_an_earlier_run(recipe, trained, tmp_path):
    from nli_dist import load_model
    from nli_dist.data.packing import View

    job = local_job(recipe, [f"output_dir={tmp_path}", "method.name=ldcrn", f"method.vectors_from={trained()}"])
    method = new_method(job, Architecture.named(job.config.encoder))
    words = fit_initial_state(method, job).fitted["label_words"][0]
    earlier = load_model(trained()).method.encoder
    torch.testing.assert_close(
        method.label_vectors[0], earlier(earlier.pack([View(earlier.tokenizer.encode(words))]))[0].mean(0)
    )


EXPERT = [[0.7, 0.2, 0.1], [0.3, 0.3, 0.4], [0.1, 0.8, 0.1]]
WITH_EXPERT = Targets(TARGETS.label, TARGETS.columns | {"expert": torch.tensor(EXPERT).log()})
EACH = [math.log(sum(map(math.exp, row))) - row[gold] for row, gold in zip(Z, GOLD, strict=True)]


def product_ce(powers):
    """-log of the gold label's share of exp(z) * b**power."""
    rows = [
        [math.exp(z) * b**g for z, b in zip(zs, bs, strict=True)] for zs, bs, g in zip(Z, EXPERT, powers, strict=True)
    ]
    return -sum(math.log(row[gold] / sum(row)) for row, gold in zip(rows, GOLD, strict=True)) / 3


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reweight", (0.3 * EACH[0] + 0.6 * EACH[1] + 0.9 * EACH[2]) / 1.8),
        ("focal", (0.09 * EACH[0] + 0.36 * EACH[1] + 0.81 * EACH[2]) / 3),
        ("product", product_ce([1, 1, 1])),
        ("corsair", ce(Z)),
    ],
)
def test_the_other_baselines(make, name, expected):
    assert make(name).losses(OUTPUTS, WITH_EXPERT)["loss"].item() == pytest.approx(expected)


def test_learned_mixin(make):
    gates = [0.0, -1.0, 2.0]
    trust = [math.log(1 + math.exp(gate)) for gate in gates]
    powered = [[b**g for b in row] for row, g in zip(EXPERT, trust, strict=True)]
    entropy = -sum(b / sum(row) * math.log(b / sum(row)) for row in powered for b in row) / 3
    found = make("learned_mixin", entropy_weight=0.03).losses(
        OUTPUTS | {"gate": torch.tensor(gates)[:, None]}, WITH_EXPERT
    )
    assert floats(found) == pytest.approx(
        {"loss": product_ce(trust) + 0.03 * entropy, "task_loss": product_ce(trust), "entropy_loss": entropy}
    )


def test_corsair_masks_everything_and_then_the_rarest_tokens(trained):
    from nli_dist import load_model

    model = load_model(trained("method={name: corsair, keyword_share: 0.4}", "train.max_steps=3"))
    plain, blank, context = (
        model.logits([premise], [hypothesis]).plain
        for premise, hypothesis in (
            ("a chef is singing", "the tourist"),
            ("[MASK] " * 4, "[MASK] " * 2),
            ("a [MASK] is [MASK]", "the [MASK]"),
        )
    )
    found = model.logits(["a chef is singing"], ["the tourist"], ["mask_25"]).rules["mask_25"]
    torch.testing.assert_close(found, (plain, 0.25 * blank + 0.75 * context))


WEIGHTS = [2.0, 0.0, 0.5]
ROWS = [0, 0, 0, 0, 2]  # the same batch, with each row as often as its weight says


T = [[0.7, 0.2, 0.1], [0.5, 0.25, 0.25], [0.1, 0.6, 0.3]]


def taught(by_teacher=(0, 0, 0), by_rule=(0, 0, 0)):
    flags = {"labelled_by_teacher": by_teacher, "labelled_by_rule": by_rule}
    return {"teacher": torch.tensor(T).log()} | {name: torch.tensor(own).float() for name, own in flags.items()}


def soft_ce(logits, wanted, temperature=1.0):
    total = sum(math.exp(z / temperature) for z in logits)
    return -sum(t / sum(wanted) * (z / temperature - math.log(total)) for z, t in zip(logits, wanted, strict=True))


def loss_with(method, columns, labels=GOLD):
    return method.losses(OUTPUTS, Targets(torch.tensor(labels), WITH_EXPERT.columns | columns))["loss"].item()


def test_distill_is_the_cross_entropy_to_a_blend(make):
    blends = [[0.85, 0.1, 0.05], [0.25, 0.125, 0.625], [0.55, 0.3, 0.15]]
    assert loss_with(make("distill"), taught()) == pytest.approx(sum(map(soft_ce, Z, blends)) / 3)


def test_distill_takes_the_teacher_alone_for_its_guesses_and_not_at_all_for_twins(make):
    soft = [4 * soft_ce(z, [math.sqrt(p) for p in t], 2) for z, t in zip(Z, T, strict=True)]
    expected = (soft[0] + EACH[1] + 0.7 * EACH[2] + 0.3 * soft[2]) / 3
    found = loss_with(make("distill", weight=0.3, temperature=2), taught(by_teacher=(1, 0, 0), by_rule=(0, 1, 0)))
    assert found == pytest.approx(expected)


def test_conf_reg_flattens_the_teacher_by_the_experts_confidence(make):
    doubts = [1 - math.exp(row[gold]) for row, gold in zip(WITH_EXPERT["expert"].tolist(), GOLD, strict=True)]
    each = [soft_ce(z, [p**doubt for p in t]) for z, t, doubt in zip(Z, T, doubts, strict=True)]
    assert loss_with(make("conf_reg"), taught()) == pytest.approx(sum(each) / 3)
    assert loss_with(make("conf_reg"), taught(by_rule=(0, 0, 1))) == pytest.approx((each[0] + each[1] + EACH[2]) / 3)


def test_jtt_weighs_up_the_rows_that_the_first_model_gets_wrong(make):
    assert loss_with(make("jtt"), taught()) == pytest.approx((EACH[0] + 6 * EACH[1] + 6 * EACH[2]) / 13)
    two_way = taught() | {"possible_labels": torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, 1, 1]])}
    last = -math.log(1 - math.exp(-EACH[2]))  # the first model's "neutral" is right for a non-entailment row
    assert loss_with(make("jtt", upweight=2), two_way, [0, 2, -100]) == pytest.approx(
        (EACH[0] + 2 * EACH[1] + last) / 4
    )


def test_group_dro_raises_the_weight_of_the_worst_group_and_remembers_absent_ones(make):
    method, losses = make("group_dro", group_by="desk", step_size=0.5), [(EACH[0] + EACH[2]) / 2, EACH[1]]
    q = [math.exp(0.5 * loss) for loss in losses]
    assert loss_with(method, {"desk": ["a", "a", "a"]}) == pytest.approx((q[0] * losses[0] + q[1] * losses[1]) / sum(q))
    losses = [EACH[0], EACH[2], EACH[1]]  # the groups (0, a), (0, b) and (2, b), while (2, a) is absent
    now = [before * math.exp(0.5 * loss) for before, loss in zip([q[0], 1, 1], losses, strict=True)]
    expected = sum(weight * loss for weight, loss in zip(now, losses, strict=True)) / (sum(now) + q[1])
    assert loss_with(method, {"desk": ["a", "b", "b"]}) == pytest.approx(expected)


def test_group_dro_groups_by_an_artifact(make):
    method = make("group_dro", group_by="length")
    loss_with(method, {"length_difference": torch.tensor([-10.0, 2, 5])})
    assert (
        method.group_keys >= 0
    ).sum() == 3  # the first and last rows have one label, but only the first has the artifact
    assert method.group_logits[:3].tolist() == pytest.approx([each / 100 for each in EACH])


@pytest.mark.parametrize(
    ("group_by", "columns", "value"),
    [
        ("desk", {"desk": ["a b", "c", "c"]}, "a b"),
        ("desk", {"desk": [None, "c", "c"]}, "None"),
        ("desk", {"desk": torch.tensor([0.1, 2, 2])}, "0.10000000149011612"),
        ("desk", {"desk": torch.tensor([math.nan, 2, 2])}, "nan"),
        ("length", {"length_difference": torch.tensor([-10.0, 2, 5])}, "True"),
        ("length_difference", {"length_difference": torch.tensor([-10.0, 2, 5000])}, "-10.0"),
    ],
)
def test_group_dro_goes_on_from_the_weights_in_a_released_checkpoint(make, group_by, columns, value):
    method = make("group_dro", group_by=group_by, step_size=0)
    method.log_weights = {f"0 {value}": math.log(5), f"-100 {value}": math.log(3)}
    assert loss_with(method, columns) == pytest.approx((5 * EACH[0] + EACH[1] + EACH[2]) / 10)


def classification_loss(method, rows, columns):
    outputs = OUTPUTS | {"gate": torch.tensor([[0.0], [-1.0], [2.0]])}
    given = {name: values[rows] for name, values in (WITH_EXPERT.columns | taught() | columns).items()}
    terms = method.losses({name: values[rows] for name, values in outputs.items()}, Targets(TARGETS.label[rows], given))
    return terms.get("task_loss", terms["loss"]).item()


@pytest.mark.parametrize("name", METHODS)
def test_a_rows_weight_counts_as_that_many_copies_in_every_method(make, name):
    weighted = classification_loss(make(name), [0, 1, 2], {"row_weight": torch.tensor(WEIGHTS)})
    assert weighted == pytest.approx(classification_loss(make(name), ROWS, {}))
    assert classification_loss(make(name), [0, 1, 2], {"row_weight": torch.zeros(3)}) == 0
    if name == "baseline":
        assert weighted == pytest.approx((2 * EACH[0] + 0.5 * EACH[2]) / 2.5)


def test_a_non_entailment_row_is_any_label_but_entailment(make):
    possible = torch.tensor([[0.0, 1, 1], [0, 0, 1], [0, 1, 1]])
    targets = Targets(torch.tensor([-100, 2, -100]), WITH_EXPERT.columns | {"possible_labels": possible})
    each = [-math.log(1 - math.exp(row[0]) / sum(map(math.exp, row))) for row in Z]
    each[1] = EACH[1]
    assert make("baseline").losses(OUTPUTS, targets)["loss"].item() == pytest.approx(sum(each) / 3)
    doubt = [0.7, 0.6, 0.1]
    expected = sum(d * loss for d, loss in zip(doubt, each, strict=True)) / sum(doubt)
    assert make("reweight").losses(OUTPUTS, targets)["loss"].item() == pytest.approx(expected)
    assert contrastive_loss(torch.eye(3), targets.label, 1).item() == 0  # two such rows need not share a label

    sure = torch.tensor([[200.0, 0, 0]] * 3, requires_grad=True)
    targets.cross_entropy(sure).backward()
    assert sure.grad[0].tolist() == pytest.approx([1 / 3, -1 / 6, -1 / 6], rel=1e-4)


def test_a_teachers_loss_is_added_and_a_twin_takes_its_own_label():
    logits = torch.tensor([[0.5, 0.25, 0.25], [0.2, 0.7, 0.1]]).log()
    columns = {
        "teacher": torch.tensor([[0.6, 0.4, 0.0], [1.0, 0.0, 0.0]]).log(),
        "labelled_by_rule": torch.tensor([0.0, 1.0]),
    }
    terms = with_teacher_loss({"loss": torch.tensor(1.0)}, logits, Targets(torch.tensor([2, 1]), columns), 2)
    expected = (0.6 * 0.693147 + 0.4 * 1.386294 + 0.356675) / 2
    assert (float(terms["teacher_loss"]), float(terms["loss"])) == pytest.approx((expected, 1 + 2 * expected))
