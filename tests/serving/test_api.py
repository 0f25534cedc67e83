"""The routes of one replica, with a real model, in this process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from starlette.testclient import TestClient

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.data.tokens import PairTokenizer
from nli_dist.serving import schemas
from nli_dist.serving.answers import answer_batch, kind_of
from nli_dist.serving.api import MAX_BODY_BYTES, create_app
from nli_dist.serving.defaults import TOKEN_VARIABLE
from nli_dist.serving.metrics import Metrics, MetricsStore
from nli_dist.serving.settings import ServerSettings
from nli_dist.serving.versions import Follower, ModelSource, Version
from tests.support.classifiers import save_classifier
from tests.support.serving import PAIR, TOKEN, total

pytestmark = pytest.mark.slow
CHECKED = {"answer": "The man is running. A boy is singing.", "passages": [PAIR["premise"], "A boy is at the beach."]}


@pytest.fixture
def open_client(trained):
    def open_client(**options):
        settings, metrics = ServerSettings(model=str(trained()), allow_anonymous=True, **options), Metrics()
        follower = Follower(ModelSource(settings), metrics)

        async def page():
            return MetricsStore().page("only", metrics.snapshot())

        client = TestClient(create_app(settings, follower, metrics, page))
        client.version = follower.current
        return client

    return open_client


def near(value):
    return json.loads(json.dumps(value), parse_float=lambda number: pytest.approx(float(number), abs=1e-5))


def test_answers_are_those_of_python_and_fit_their_schemas(open_client, trained):
    client, model = open_client(), nli_dist.load_model(trained())
    document = " ".join(row["premise"] for row in generate(60, 1))
    records = [
        PAIR | {"id": 2**60 + 1, "other": []},
        PAIR | {"premise": document},
        PAIR | {"premise": "🙂", "id": None},
    ]
    for params in ({}, {"long": "cut"}, {"window": 20}, {"min_confidence": 1}, {"rule": "expert", "strength": 0.5}):
        body = client.post("/predict", json={"records": records, "params": params}).json()
        wanted = model.predict([each["premise"] for each in records], [PAIR["hypothesis"]] * 3, **params)
        assert body["results"] == near(
            [{"id": own} | each for own, each in zip([2**60 + 1, 2, None], wanted, strict=True)]
        )
        assert body["model"] == {"name": str(trained()), "version": None}
        assert schemas.PredictResponse.model_validate(body).model_dump(exclude_unset=True) == body
    body = client.post("/check", json={"records": [CHECKED, PAIR]}).json()
    wanted = model.check(**CHECKED), model.check(PAIR["hypothesis"], PAIR["premise"])
    assert body["results"] == near([{"id": own} | each for own, each in enumerate(wanted, 1)])
    assert schemas.CheckResponse.model_validate(body).model_dump(exclude_unset=True) == body
    assert [client.post(route, json={"records": []}).json()["results"] for route in ("/predict", "/check")] == [[], []]


def test_requests_in_one_batch_get_the_answers_that_they_get_alone(open_client):
    version, rows = open_client().version, [{key: row[key] for key in PAIR} for row in generate(6, 3)]
    for kind in (schemas.PredictRequest, schemas.CheckRequest):
        requests = [kind.model_validate({"records": part}) for part in (rows[:1], [], rows[1:4], rows[4:])]
        assert len(set(map(kind_of, requests))) == 1
        alone = [answer_batch(version, Metrics(), [request])[0] for request in requests]
        assert answer_batch(version, Metrics(), requests) == near(alone)
    report = {"params": {"on_error": "report"}}
    bodies = [{"records": [PAIR]}, {"records": [PAIR]} | report, *[{"records": [PAIR | {"premise": ""}]} | report] * 2]
    assert len({kind_of(schemas.PredictRequest.model_validate(body)) for body in bodies}) == 4


def test_a_batch_tokenizes_each_text_once(open_client, monkeypatch):
    version, texts, encode = open_client().version, [], PairTokenizer.encode
    monkeypatch.setattr(PairTokenizer, "encode", lambda self, given: texts.extend(given) or encode(self, given))
    answer_batch(version, Metrics(), [schemas.PredictRequest.model_validate({"records": [PAIR]})])
    assert [texts.count(text) for text in PAIR.values()] == [1, 1]


def test_each_batch_counts_its_own_tokens_on_both_routes(open_client, tmp_path):
    for version in (open_client().version, Version(nli_dist.load_model(save_classifier(tmp_path)), "stock", None)):
        metrics = Metrics()
        for kind in (schemas.PredictRequest, schemas.CheckRequest):
            answer_batch(version, metrics, [kind.model_validate({"records": [PAIR]})])
        page = MetricsStore().page("only", metrics.snapshot()).decode()
        assert [total(page, "tokens_total", route=route) for route in ("/predict", "/check")] == [15, 15]


def test_bad_and_oversized_requests_get_their_status_and_cause(open_client):
    client, one = open_client(), {"records": [PAIR]}
    for route, body, status, cause in [
        ("/predict", [PAIR], 400, "JSON object with `records`"),
        ("/predict", {"dataframe_records": [PAIR]}, 400, "no key 'dataframe_records'"),
        ("/predict", {"records": [{"premise": "A."}]}, 400, "records.0.hypothesis: Field required"),
        ("/predict", {"records": [PAIR | {"premise": 7}]}, 400, "records.0.premise: Input should be a valid string"),
        ("/predict", {"records": [PAIR, PAIR | {"premise": " "}]}, 400, "premise of pair 2"),
        ("/predict", {"records": [PAIR | {"premise": "\ud800"}]}, 400, "not valid Unicode"),
        ("/predict", one | {"params": {"min-confidence": 1}}, 400, "Did you mean 'min_confidence'?"),
        ("/predict", one | {"params": {"\ud800": 1}}, 400, ""),
        ("/predict", one | {"params": {"min_confidence": 2}}, 400, "params.min_confidence"),
        ("/predict", one | {"params": {"strength": float("nan")}}, 400, "strength"),
        ("/predict", one | {"params": {"rule": "expret"}}, 400, "Did you mean 'expert'?"),
        ("/predict", one | {"params": {"max_length": 2}}, 400, "`max_length` must be from 8"),
        ("/predict", {"records": [PAIR] * 1001}, 413, "1,000 records"),
        ("/predict", {"records": [PAIR | {"premise": "a " * 500_001}]}, 413, "1,000,000 characters"),
        ("/check", {"records": [CHECKED | {"passages": ["a " * 300_000] * 2}]}, 413, "1,000,000 characters"),
        ("/check", {"records": [CHECKED | {"passages": ["A.", 7]}]}, 400, "records.0.passages: "),
        ("/check", one | {"params": {"rule": "none"}}, 400, "no key 'rule'"),
        ("/check", one | {"params": {"min_precision": 1}}, 400, "precision"),
        ("/invocations", one, 404, "Not Found"),
    ]:
        response = client.post(route, content=json.dumps(body), headers={"Content-Type": "application/json"})
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
        assert len(response.text) < 400
    for content, kind, status, cause in [
        ('{"records": [', "application/json", 400, "not valid JSON at character 13"),
        ("[" * 100_000, "application/json", 400, "body"),
        (b'{"records": "\xff"}', "application/json", 400, "body"),
        (json.dumps(one), "application/x-www-form-urlencoded", 400, "Content-Type: application/json"),
        (b" " * (MAX_BODY_BYTES + 1), "application/json", 413, "16 MiB"),
        (iter([b" " * MAX_BODY_BYTES, b" "]), "application/json", 413, "Too Large"),
    ]:
        response = client.post("/predict", content=content, headers={"Content-Type": kind})
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text


def test_check_reads_in_windows_on_a_server_that_cuts_pairs(open_client):
    body = {"records": [CHECKED], "params": {"window": 8}}
    answers = [open_client(**options).post("/check", json=body).json()["results"] for options in ({}, {"long": "cut"})]
    assert answers[0] == answers[1]


def test_with_report_a_bad_record_fails_alone(open_client):
    records = [PAIR | {"premise": None}, PAIR, PAIR | {"premise": "a " * 500_001}]
    for route in ("/predict", "/check"):
        results = (
            open_client().post(route, json={"records": records, "params": {"on_error": "report"}}).json()["results"]
        )
        assert [bool(result.get("error")) for result in results] == [True, False, True]


def test_an_overloaded_server_answers_503_and_still_gives_its_health(open_client):
    client, entered, released = open_client(max_queue=1), threading.Event(), threading.Event()
    client.version.classifier.network.register_forward_pre_hook(
        lambda *_: entered.set() or (released.wait(60) and None)
    )
    with ThreadPoolExecutor(3) as pool:
        sent = [pool.submit(client.post, "/predict", json={"records": [PAIR]})]
        assert entered.wait(60)
        sent += [pool.submit(client.post, "/predict", json={"records": [PAIR]}) for _ in range(2)]
        refused = next(as_completed(sent)).result()
        assert (refused.status_code, refused.headers["Retry-After"], client.get("/health").status_code) == (
            503,
            "1",
            200,
        )
        released.set()
        assert sorted(each.result().status_code for each in sent) == [200, 200, 503]
    assert total(client.get("/metrics").text, "requests_total", status="503") == 1


def test_a_token_guards_the_model_and_its_metrics(open_client, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    client = open_client()
    for header, status in [("", 401), ("Bearer x", 401), (TOKEN, 401), (b"Bearer \xe9", 401), (f"bearer {TOKEN}", 200)]:
        headers = {"Authorization": header}
        statuses = [client.post(route, json={"records": [PAIR]}, headers=headers) for route in ("/predict", "/check")]
        assert {each.status_code for each in (*statuses, client.get("/metrics", headers=headers))} == {status}
        assert ("model" in client.get("/health", headers=headers).json()) == (status == 200)
    page, described = client.get("/docs").text, client.get("/openapi.json").json()
    assert "swagger" in page and "://" not in page and "HTTPBearer" in described["components"]["securitySchemes"]
    assert set(described["paths"]) == {"/predict", "/check", "/health", "/metrics"}
    assert set(described["paths"]["/check"]["post"]["responses"]) == {"200", "400", "401", "413", "503", "4XX"}


def test_metrics_count_requests_tokens_and_verdicts(open_client, trained):
    client = open_client()
    label = client.post("/predict", json={"records": [PAIR] * 3}).json()["results"][0]["label"]
    client.post("/predict", json={"records": [PAIR], "params": {"min_confidence": 1}})
    client.post("/predict", json={})
    client.post("/check", json={"records": [CHECKED]})
    client.get("/some/clients/text")
    page = client.get("/metrics").text
    assert [total(page, "requests_total", route="/predict", status=status) for status in ("200", "400")] == [2, 1]
    assert total(page, "request_seconds_count") == total(page, "batches_total") == 3 and "clients" not in page
    assert total(page, "tokens_total", route="/predict") == 4 * (
        7 + 5 + 3
    )  # These are words, full stops and [CLS] or [SEP].
    assert [total(page, "verdicts_total", route="/predict", verdict=each) for each in (label, "none")] == [3, 1]
    assert total(page, "verdicts_total", route="/check") == 2
    assert total(page, "model_info", name=str(trained()), version="") == 1
