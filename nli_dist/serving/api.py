"""The server's routes, and the statuses with which it refuses a request."""

import hmac
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from fastapi import Depends, FastAPI, Response
from fastapi import Request as HttpRequest
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import nli_dist
from nli_dist.errors import InputError, suggestion
from nli_dist.io.readers.formats.base import MAX_TEXT
from nli_dist.reports.text import json_text
from nli_dist.serving import schemas
from nli_dist.serving.answers import answer_batch, estimated_tokens, kind_of
from nli_dist.serving.batching import Batcher, Overloaded
from nli_dist.serving.metrics import Metrics
from nli_dist.serving.settings import ServerSettings
from nli_dist.serving.versions import Follower

MAX_BODY_BYTES = 16 * 2**20
_TOO_LARGE = f"A request may have at most {MAX_BODY_BYTES // 2**20} MiB."
_TOO_MANY = f"It may have at most {schemas.MAX_RECORDS:,} records."
_TOO_LONG = f"A text may have {MAX_TEXT:,} characters, and so may an answer's passages together."
_PARAMS: dict[str, type[BaseModel]] = {"/predict": schemas.PredictParams, "/check": schemas.CheckParams}
_CLIENT_HAS_GONE = 499
_REFUSALS = {
    400: "The request is not valid.",
    401: "The server needs a bearer token, and the request has none or another one.",
    413: f"{_TOO_LARGE} {_TOO_MANY} {_TOO_LONG}",
    503: "Too many requests are waiting. Try again later.",
}


def create_app(
    settings: ServerSettings, follower: Follower, metrics: Metrics, metrics_page: Callable[[], Awaitable[bytes]]
) -> FastAPI:
    """Return the application of one replica. Its page at /docs loads nothing from other hosts."""
    token = settings.token()
    batcher: Batcher[schemas.Request, dict[str, Any]] = Batcher(
        lambda requests: answer_batch(follower.current, metrics, requests), settings.batch_tokens, settings.max_queue
    )
    app = FastAPIOffline(
        title="nli-dist",
        version=nli_dist.__version__,
        description="Labels pairs of a premise and a hypothesis, and checks answers against passages.",
        redoc_url=None,
        exception_handlers={
            RequestValidationError: _refuse_invalid,
            HTTPException: lambda _, error: _refusal(error.status_code, error.detail, error.headers),
            InputError: lambda _, error: _refusal(400, str(error)),
            Overloaded: lambda *_: _refusal(503, _REFUSALS[503], {"Retry-After": "1"}),
        },
    )
    app.add_middleware(_Gate, token=token, metrics=metrics)
    login = [Depends(HTTPBearer(auto_error=False))] if token else []  # This only describes what `_Gate` enforces.
    # With a "4XX" among the responses, FastAPI does not describe its own status 422, which is never sent.
    statuses: dict[Any, str] = _REFUSALS | {"4XX": "The request was refused for another reason."}
    responses = {status: {"model": schemas.Error, "description": text} for status, text in statuses.items()}
    post = partial(app.post, dependencies=login, responses=responses, max_body_size=MAX_BODY_BYTES)

    async def answer(request: schemas.Request) -> Response:
        _check_lengths(request)
        return _json(await batcher.submit(request, kind_of(request), estimated_tokens(request)))

    @post("/predict", response_model=schemas.PredictResponse)
    async def predict(request: schemas.PredictRequest) -> Response:
        """Label each pair of a premise and a hypothesis."""
        return await answer(request)

    @post("/check", response_model=schemas.CheckResponse)
    async def check(request: schemas.CheckRequest) -> Response:
        """Split each answer into claims, and check each claim against the answer's passages."""
        return await answer(request)

    @app.get("/health", response_model=schemas.Health)
    async def health(request: HttpRequest) -> Response:
        """Say that the server is ready, and which model it uses. This needs no token."""
        model = {"model": follower.current.in_answers}
        return _json({"status": "ok"} | (model if _is_allowed(request.headers, token) else {}))

    @app.get("/metrics", response_class=Response, dependencies=login)
    async def prometheus_metrics() -> Response:
        """Give the metrics of all replicas, in Prometheus's text format."""
        return Response(await metrics_page(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


class _Gate:
    """Checks a request's token and size before its body is read, and counts the request."""

    def __init__(self, app: ASGIApp, token: str | None, metrics: Metrics) -> None:
        self._app, self._token, self._metrics = app, token, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route, headers = scope["path"].removeprefix(scope.get("root_path", "")), Headers(scope=scope)
        began, status, app = time.perf_counter(), _CLIENT_HAS_GONE, self._app
        is_public = route in ("/health", "/docs", "/openapi.json") or route.startswith("/static-offline-docs/")
        if not (is_public or _is_allowed(headers, self._token)):
            app = _refusal(401, _REFUSALS[401], {"WWW-Authenticate": "Bearer"})
        elif int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            app = _refusal(413, _TOO_LARGE)

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await app(scope, receive, send_and_note_status)
        except Exception:
            status = 500
            raise
        finally:
            if route in _PARAMS:
                self._metrics.record_request(route, status, time.perf_counter() - began)


def _is_allowed(headers: Headers, token: str | None) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return token is None or (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode()))


def _check_lengths(request: schemas.Request) -> None:
    if request.params and request.params.on_error == "report":
        return
    for position, (passages, answer) in enumerate(record.texts for record in request.records):
        if max(len(answer), sum(map(len, passages))) > MAX_TEXT:
            raise HTTPException(413, f"records.{position} is too long. {_TOO_LONG}")


def _refuse_invalid(request: HttpRequest, error: RequestValidationError) -> Response:
    """Say what is wrong with the first invalid field. FastAPI's own answer would repeat all of the client's text."""
    first = error.errors()[0]
    # Pydantic adds the name of a type to the place of a field that may have several types.
    place = [str(part)[:80] for part in first["loc"][1:4]]
    if first["type"] == "too_long":
        return _refusal(413, f"The request is too large. {_TOO_MANY}")
    if first["type"] == "json_invalid":
        return _refusal(400, f"The body is not valid JSON at character {place[0]}: {first['ctx']['error']}.")
    if not place:
        return _refusal(400, "The body must be a JSON object with `records`, sent with Content-Type: application/json.")
    unknown = next((each["loc"][1:] for each in error.errors() if each["type"] == "extra_forbidden"), None)
    if unknown is None:
        return _refusal(400, f"{'.'.join(place)}: {first['msg']}.")
    known = _PARAMS[request.scope["route"].path].model_fields if len(unknown) > 1 else ["records", "params"]
    return _refusal(400, f"There is no key {unknown[-1][:80]!r}. {suggestion(unknown[-1][:80], known)}")


def _refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return _json({"error": cause}, status, headers)


def _json(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_text(body), status, headers, "application/json")
