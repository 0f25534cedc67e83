"""A user's own method, from a file in the working directory."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import nli_dist
from nli_dist import InputError, RunError, plugins
from nli_dist.training.loop import read_rows_here
from tests.support.jobs import Crash, assert_same_weights, crashing, last_weights, local_job, run_here
from tests.support.own import claims, example, two_way
from tests.support.tiny import read_lines

pytestmark = [pytest.mark.usefixtures("process_group"), pytest.mark.slow]

START = "import numpy, torch, nli_dist\n\nclass Mine(nli_dist.Method):\n"
STOCK_LOSS = """
    def losses(self, outputs, targets):
        return torch.nn.functional.cross_entropy(outputs["logits"], targets.label)
"""
OWN_NETWORK = (
    """
    def build(self):
        super().build()
        self.extra = self.new_head()

    def forward(self, batch):
        state = self.encoder(batch)[0]
        return {"logits": self.head(state) + self.extra(state)}
"""
    + STOCK_LOSS
)


@pytest.fixture
def own(recipe, tmp_path, monkeypatch):
    """Saves a module, and gives jobs that train its class."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = f"mine_{uuid.uuid4().hex[:8]}"

    def job(source, folder="run", name="Mine", **settings):
        forget()
        Path(f"{module}.py").write_text(source if "import" in source else START + source)
        return local_job(recipe, {"output_dir": folder, "method.name": f"{module}:{name}"} | settings)

    def forget():
        sys.modules.pop(module, None)
        plugins.USER_METHODS.clear()

    job.module, job.forget = module, forget
    yield job
    forget()


def test_a_loss_alone_trains_as_the_baseline_and_is_saved_as_a_plain_model(own, trained, cli):
    job = own(STOCK_LOSS)
    assert run_here(job)["notices"] == []
    own.forget()
    Path(f"{own.module}.py").unlink()
    pair = ["A man is running."], ["Clearly the man is running."]
    assert nli_dist.load_model("run").predict(*pair) == nli_dist.load_model(trained()).predict(*pair)
    assert cli("export", "run", "stock")[0] == 0 and own.module not in sys.modules


def test_the_guides_method_trains_and_resumes_exactly(own, recipe, tmp_path):
    settings = {"data.train": [recipe["data"]["train"], claims(tmp_path)], "method.tolerance": 0.5}
    whole, broken = (own(example("forgiving.py"), folder, "Forgiving", **settings) for folder in ("whole", "broken"))
    run_here(whole)
    with pytest.raises(Crash):
        run_here(broken, crashing(read_rows_here, 10))
    run_here(broken)
    history = whole.folder.history.read()
    assert history == broken.folder.history.read() and 0 < history[-1]["belief"] < history[0]["belief"] < 1
    assert_same_weights(last_weights(broken), last_weights(whole))
    assert last_weights(whole)["usual"] != 1
    assert json.loads(Path("whole/model/nli_dist.json").read_text())["method"] == {"name": "baseline"}


def test_plain_attributes_ids_and_progress_survive_a_resume(own):
    source = """
    def build(self):
        super().build()
        self.seen, self.counts, self.scale, self.file = {}, numpy.zeros(3), torch.ones(()), open(__file__)

    def losses(self, outputs, targets):
        self.calls = getattr(self, "calls", 0) + 1
        for row in targets.ids:
            self.seen[row] = self.seen.get(row, 0) + 1
        self.counts += numpy.bincount(targets.label, minlength=3)
        self.scale = self.scale * 0.99
        logged = {"calls": self.calls, "seen": sum(self.seen.values()), "ids": len(self.seen), "top": max(self.seen)}
        loss = self.scale * targets.cross_entropy(outputs["logits"])
        return {"loss": loss, "counted": self.counts.sum(), "progress": targets.progress, **logged}
"""
    whole, broken = own(source, "whole"), own(source, "broken")
    (notice,) = run_here(whole)["notices"]
    with pytest.raises(Crash):
        run_here(broken, crashing(read_rows_here, 10))
    run_here(broken)
    history = broken.folder.history.read()
    assert history == whole.folder.history.read() and "cannot hold the method's self.file," in notice
    expected = {"calls": 18, "seen": 406, "ids": 203, "top": 203, "counted": 406, "progress": pytest.approx(17 / 18)}
    assert {name: history[-1][name] for name in expected} == expected


def test_a_loss_that_ignores_weights_or_two_way_rows_is_told(own, recipe, tmp_path):
    settings = {"data.train": [recipe["data"]["train"], two_way(tmp_path, 30, 5)], "train.class_weights": "balanced"}
    weights, rows = run_here(own(STOCK_LOSS, **settings, **{"train.max_steps": 2}))["notices"]
    assert "weights have no effect" in weights and "non-entailment rows" in rows


def test_a_model_with_its_own_network_opens_only_once_its_module_is_imported(own, cli, recipe):
    metrics = run_here(own(OWN_NETWORK, **{"train.max_steps": 3}))
    own.forget()
    evaluate = ["evaluate", "run", recipe["data"]["test"]["test"], "--json", "--stress-rows", 0]
    code, _, err = cli(*evaluate)
    assert code == 2 and f"--import {own.module}" in err and own.module not in sys.modules
    code, out, _ = cli("--import", own.module, *evaluate)
    assert code == 0 and json.loads(out)["sets"]["test"] == metrics["sets"]["test"]
    assert "does not predict from one pass" in cli("export", "run", "stock")[2]


SERVE = """
import json, sys, mlflow, pandas
pair = pandas.DataFrame({"premise": ["A man runs."], "hypothesis": ["A boy sleeps."]})
print(json.dumps(mlflow.pyfunc.load_model(sys.argv[1]).predict(pair).to_dict("records")[0]))
"""


def test_a_registered_network_is_served_without_the_users_file(own, recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    run_here(own(OWN_NETWORK, **{"train.max_steps": 3}))
    assert nli_dist.train("run/config.yaml", {"mlflow.register": "mine"}).registered_version == 1
    [expected] = nli_dist.load_model("run").predict(["A man runs."], ["A boy sleeps."])
    Path(f"{own.module}.py").unlink()
    printed = subprocess.run([sys.executable, "-c", SERVE, "models:/mine/1"], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    served = json.loads(printed.stdout.splitlines()[-1])
    assert served["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


def test_a_head_of_another_form_is_not_saved_as_a_plain_one(own):
    source = (
        "    def build(self):\n        self.head = torch.nn.Linear(self.encoder.width, self.n_labels)\n" + STOCK_LOSS
    )
    run_here(own(source, **{"train.max_steps": 1}))
    assert json.loads(Path("run/model/nli_dist.json").read_text())["method"] == {"name": f"{own.module}:Mine"}


def test_changed_code_is_another_run_but_a_comment_is_not(own):
    run_here(own(STOCK_LOSS, **{"train.max_steps": 1}))
    own(STOCK_LOSS + "        # a comment\n", **{"train.max_steps": 1})
    with pytest.raises(InputError, match="the code of its method has changed"):
        own(STOCK_LOSS.replace("return", "return 2 *"), **{"train.max_steps": 1})


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("    pass", InputError, "does not define losses"),
        ("import torch\nclass Mine: pass", InputError, "not a subclass of nli_dist.Method"),
        ("import torch", InputError, "has no class 'Mine'"),
        ("import absent_module", InputError, "there is no module 'absent_module'"),
        ("import torch\n1 / 0", InputError, r"failed at mine_\w+\.py, line 2: ZeroDivisionError"),
        (STOCK_LOSS.replace('"logits"', '"logit"'), RunError, r"failed at mine_\w+\.py, line 6: KeyError: 'logit'"),
        (STOCK_LOSS.replace("label)", "label, reduction='none')"), RunError, "must return one number"),
        (STOCK_LOSS.replace(".label", "['trust']"), InputError, "Add it to its class's `columns`"),
    ],
)
def test_a_faulty_method_is_named_in_one_line(own, source, error, message):
    with pytest.raises(error, match=message):
        run_here(own(source))


def test_an_installed_package_registers_a_name(own, recipe, tmp_path, monkeypatch):
    own(STOCK_LOSS)
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(f"[nli_dist.methods]\nmine = {own.module}:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    metrics = run_here(local_job(recipe, ["output_dir=named", "method=mine", "train.max_steps=2"]))
    assert metrics["method"] == "mine" and len(read_lines(tmp_path / "named/history.jsonl")) == 2
    with pytest.raises(InputError, match="Did you mean 'mine'"):
        local_job(recipe, ["method=mien"])


def test_submit_sends_the_module_and_what_it_imports(own, cli, recipe, tmp_path, monkeypatch):
    from nli_dist.commands.submit.payload import Payload, importable

    helper = f"{own.module}_helper"
    Path(f"{helper}.py").write_text("def twice(x):\n    return 2 * x\n")
    own(f"from {helper} import twice\n{START}{STOCK_LOSS}")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://mlflow.example:5000")
    settings = [f"method.name={own.module}:Mine", "output_dir=s3://b/run", "train.init_from=models:/m@champion"]
    settings += ["data.train=[snli:train, {path: s3://b/c.csv, columns: {label: y}}]"]
    code, out, err = cli("submit", "--to", "k8s", "--dry-run", "--json", "train", *settings)
    assert code == 0 and "goes with the job" in err, err
    payload = Payload.decode(json.loads(out)["spec"]["entrypoint"].split()[-1])
    assert sorted(payload.files) == [f"{own.module}.py", f"{helper}.py"]
    own.forget()
    for name in payload.files:
        Path(name).unlink()
    del sys.modules[helper]
    with importable(payload.files):
        assert __import__(own.module).twice(2) == 4
    code, _, err = cli("submit", "--to", "k8s", "--dry-run", "train", *settings, "data.train.1.path=c.csv")
    assert code == 2 and "c.csv does not exist" in err
