"""A user's own requests, through `mlflow models serve`."""

import io
import json
import shutil
import subprocess

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

import nli_dist
from cluster.local_cluster import free_port
from nli_dist.data.synthetic import generate
from tests.support.commands import run
from tests.support.own import readme_block, readme_commands
from tests.support.servers import BIN, Server, answers

pytestmark = pytest.mark.slow

PAIR = {"source": "A man is in the park.", "statement": "The man is running."}
DOCUMENTED = readme_block("With MLflow's server", "docs/serving.md")


@pytest.fixture(scope="module")
def served(encoders, tmp_path_factory):
    """The README's model, at an address of its own."""
    folder, port = tmp_path_factory.mktemp("served"), free_port()
    rows = pd.DataFrame(generate(200, 0)).set_axis(["source", "statement", "verdict"], axis=1)
    rows.rename_axis("ref").to_csv(folder / "claims.csv")
    columns = "data.columns={id: ref, premise: source, hypothesis: statement, label: verdict}"
    train, serve = sorted(readme_commands("Serving a model"), reverse=True)
    (folder / train[1]).parent.mkdir(parents=True)
    (folder / train[1]).write_text(f"encoder: {encoders('bert')}\ndata: {{train: claims.csv}}\ntrain: {{max_steps: 5}}")
    run(*train, columns, cwd=folder)
    export, line, *_ = DOCUMENTED.replace("models:/nli@champion", serve[1]).splitlines()
    variable, words = export.split()[1], line.removesuffix("&").split()[1:]
    command = [BIN / "mlflow", *words, "--host", "127.0.0.1", "--port", port]
    with Server(command, folder, lambda: answers(f"http://127.0.0.1:{port}/ping"), dict([variable.split("=")])):
        yield f"127.0.0.1:{port}", nli_dist.load_model(next(folder.glob("runs/*")))


def post(served, **request):
    return requests.post(f"http://{served[0]}/invocations", timeout=60, **request)


def predictions(served, **request):
    response = post(served, **request)
    assert response.status_code == 200, response.text
    return json.loads(response.text, parse_constant=pytest.fail)["predictions"]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manuals_request_is_answered(served):
    curl = DOCUMENTED[DOCUMENTED.index("curl") :].replace("127.0.0.1:5000", served[0])
    (answer,) = json.loads(subprocess.check_output(["sh", "-c", curl]))["predictions"]
    assert (answer["id"], answer["evidence"]) == ("a", [0, 21]) and answer["label"]


def test_long_documents_and_abstaining_are_as_in_python(served):
    document = " ".join(row["premise"] for row in generate(200, 1))
    records = [PAIR, {"premise": document, "hypothesis": PAIR["statement"]}]
    for params in ({}, {"long": "cut"}, {"long": "window", "window": 20, "max_length": 64}, {"min_confidence": 1}):
        wanted = served[1].predict([PAIR["source"], document], [PAIR["statement"]] * 2, **params)
        found = predictions(served, json={"dataframe_records": records, "params": params})
        for number, (own, answer) in enumerate(zip(found, wanted, strict=True), 1):
            assert own == answer | {"id": number, "probabilities": pytest.approx(answer["probabilities"], abs=1e-5)}


def test_answers_are_checked_against_their_passages_as_in_python(served):
    answer, passages = "The man is running. A boy is singing.", [PAIR["source"], "A boy is at the beach."]
    wanted = json.loads(
        json.dumps(served[1].check(answer, passages)), parse_float=lambda n: pytest.approx(float(n), abs=1e-5)
    )
    record = {"answer": answer, "passages": passages}
    assert predictions(served, json={"inputs": record}) == [{"id": 1} | wanted]
    found, empty = predictions(served, json={"dataframe_records": [record, {"statement": answer, "passages": []}]})
    assert found == {"id": 1, "error": None} | wanted and not empty["supported"] and "no text" in empty["error"]
    response = post(served, json={"inputs": [record], "params": {"min_precision": 1.0}})
    assert response.status_code == 400 and "precision" in response.json()["message"]


def test_every_form_of_request_gives_the_same_answers(served):
    records = [{"ref": "007", "source": "None", "statement": "NA"}, {"ref": "null", **PAIR}]
    frame, wanted = pd.DataFrame(records), predictions(served, json={"dataframe_records": records})
    assert [own["id"] for own in wanted] == ["007", "null"]
    for form in (
        {"json": {"dataframe_split": frame.to_dict("split")}},
        {"json": {"inputs": frame.to_dict("list")}},
        {"json": {"inputs": records}},
        {"json": {"instances": records}},
        {"data": "\ufeff".encode() + frame.to_csv(index=False).encode(), "headers": {"Content-Type": "text/csv"}},
    ):
        assert predictions(served, **form) == wanted, form
    ids = [
        own["id"]
        for own in predictions(served, json={"dataframe_records": [PAIR | {"id": 2**60 + 1}, PAIR | {"id": 4}]})
    ]
    assert ids == [2**60 + 1, 4]


@pytest.mark.parametrize(
    "ids",
    [[2**53, 2**53 + 1, 7, None], [2**53 + 1, 0.5, 3.0], ["007", 7, True, None], [10**30, -1], [[1, None], {"a": 1}]],
)
def test_ids_come_back_exactly_in_every_layout(served, ids):
    records = [PAIR | {"ref": own} for own in ids]
    columns = {name: [record[name] for record in records] for name in records[0]}
    split = {"columns": list(columns), "data": [list(record.values()) for record in records]}
    gaps = [PAIR if own is None else PAIR | {"id": own} for own in ids]
    for body in (
        *({layout: rows} for layout in ("dataframe_records", "inputs", "instances") for rows in (records, gaps)),
        *({"dataframe_split": split}, {"inputs": columns}, {"instances": columns}),
    ):
        assert json.dumps([own["id"] for own in predictions(served, json=body)]) == json.dumps(ids), body


def test_ids_come_back_exactly_from_csv_parquet_and_long_decimals(served):
    def ids(content, kind):
        return [own["id"] for own in predictions(served, data=content, headers={"Content-Type": kind})]

    texts = ["007", str(2**53 + 1), "", "1.10"]
    assert ids("ref,source,statement\n" + "".join(f"{own},a,b\n" for own in texts), "text/csv") == texts
    table, file = pa.Table.from_pylist([PAIR | {"ref": 2**53 + 1}, PAIR | {"ref": None}]), io.BytesIO()
    pq.write_table(table, file)
    assert ids(file.getvalue(), "application/vnd.apache.parquet") == [2**53 + 1, None]
    body = '{"inputs": {"source": "a", "statement": "b", "ref": [12345678901234567890.12, 0.1]}}'
    assert ids(body, "application/json") == ["12345678901234567890.12", 0.1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"params": {"min-confidence": 0.9}}, "Did you mean 'min_confidence'?"),
        ({"params": {"min_confidence": "high"}}, "min_confidence"),
        ({"params": ["long"]}, "must be a dictionary"),
        ({"min_confidence": 0.9}, "Put it under 'params'"),
        ({"parameters": {"min_confidence": 0.9}}, "unknown key 'parameters'"),
        ({"instances": [PAIR]}, "exactly one of"),
        ({"inputs": ["a", "b"]}, "an object for each pair"),
        ({"inputs": {"source": ["a"], "statement": ["b", "c"]}}, "different lengths"),
    ],
)
def test_an_unknown_parameter_or_a_malformed_request_gets_a_400(served, body, message):
    response = post(served, json={"inputs": [PAIR]} | body)
    assert response.status_code == 400 and message in response.json()["message"]


def test_a_pair_that_the_model_cannot_read_gets_its_reason_and_no_label(served):
    read, unread = predictions(served, json={"inputs": [PAIR, {"source": "🙂🙂", "statement": "🙃"}]})
    assert read["label"] and read["error"] is None
    assert (unread["id"], unread["label"], unread["probabilities"]) == (2, None, None)
    assert "knows no word" in unread["error"]


def test_an_empty_batch_is_answered_and_wrong_names_are_not(served):
    for body in ({"dataframe_records": []}, {"inputs": []}, {"dataframe_split": {"columns": list(PAIR), "data": []}}):
        assert predictions(served, json=body) == []
    assert predictions(served, data="source,statement\n", headers={"Content-Type": "text/csv"}) == []
    for records, message in (
        ([{"text": "a", "claim": "b"}], "'premise' or 'source'"),
        ([PAIR | {"source": ""}], "pair 1"),
    ):
        response = post(served, json={"dataframe_records": records})
        assert response.status_code == 400 and message in response.json()["message"]


def test_mlflow_still_needs_its_reading_of_requests_mended():
    from mlflow.models.utils import _enforce_params_schema
    from mlflow.pyfunc import scoring_server
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    read = scoring_server.parse_csv_input(io.StringIO("text\nNone\n"), Schema([ColSpec("string", "text")]))
    assert read["text"].isna().all()
    assert scoring_server.infer_and_parse_data({"dataframe_records": [{"id": 1}, {"id": None}]})["id"].dtype == float
    assert _enforce_params_schema({"typo": 1}, ParamSchema([ParamSpec("known", "long", 0)])) == {"known": 0}
