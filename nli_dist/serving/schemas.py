"""The bodies of the server's requests and answers. FastAPI checks requests against them, and shows them at /docs."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

MAX_RECORDS = 1000
Id = int | float | str | None
Span = Annotated[list[int], Field(description="The start and the end, counted in characters.", examples=[[0, 21]])]
Probability = Annotated[float, Field(ge=0, le=1)]


class _Typed(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)


class _Exact(_Typed):
    """An object in which an unknown key is an error, since a misspelt option would otherwise be ignored."""

    model_config = ConfigDict(extra="forbid")


class _Params(_Exact):
    max_length: int | None = None
    """The most tokens to read at once."""
    window: int | None = None
    """The most premise tokens in a window."""
    on_error: Literal["raise", "report"] = "raise"
    """With `raise`, one bad record fails the request. With `report`, its result has the reason in `error`."""


class PredictParams(_Params):
    rule: str | None = None
    """A debiasing rule to use instead of the model's own."""
    strength: float | None = None
    """A debiasing strength to use instead of the model's own."""
    long: Literal["auto", "window", "cut"] | None = None
    """How a long pair is read. `auto` reads all of it, in windows."""
    window_label: str | None = None
    """The label that one window is enough to prove."""
    min_confidence: Probability | None = None
    """A label that is less likely than this is null."""


class CheckParams(_Params):
    min_precision: Probability | None = None
    """The precision that `supported` must have had on the model's validation data."""


class Pair(_Typed):
    id: Id = None
    """This comes back with the result. The default is the record's position, from 1."""
    premise: str | None
    hypothesis: str | None

    @property
    def texts(self) -> tuple[list[str], str]:
        """The texts that are read, and the text that is checked against them."""
        return [self.premise or ""], self.hypothesis or ""


class AnswerToCheck(_Typed):
    id: Id = None
    """This comes back with the result. The default is the record's position, from 1."""
    answer: str | None = Field(validation_alias=AliasChoices("answer", "hypothesis"))
    passages: list[str | None] | str | None = Field(validation_alias=AliasChoices("passages", "premise"))

    @property
    def texts(self) -> tuple[list[str], str]:
        """The texts that are read, and the text that is checked against them."""
        passages = self.passages if isinstance(self.passages, list) else [self.passages]
        return [passage or "" for passage in passages], self.answer or ""


_PAIR = {"premise": "A man plays a guitar.", "hypothesis": "A man sleeps."}
_ANSWER = {"answer": "Masks reduce spread. Bleach is a cure.", "passages": ["Masks reduce the spread of the virus."]}


class PredictRequest(_Exact):
    model_config = ConfigDict(json_schema_extra={"examples": [{"records": [{**_PAIR}], "params": {}}]})

    records: list[Pair] = Field(max_length=MAX_RECORDS)
    params: PredictParams | None = None


class CheckRequest(_Exact):
    model_config = ConfigDict(json_schema_extra={"examples": [{"records": [{**_ANSWER}], "params": {}}]})  # type: ignore[dict-item]

    records: list[AnswerToCheck] = Field(max_length=MAX_RECORDS)
    params: CheckParams | None = None


Request = PredictRequest | CheckRequest


class ModelInUse(_Typed):
    name: str
    version: int | None
    """The version in the registry. It is null for a model from anywhere else."""


class Prediction(_Typed):
    id: Id
    label: str | None
    """This is null below `min_confidence`, and for a pair with an `error`."""
    probabilities: dict[str, float] | None
    truncated: bool | None
    """Whether some text was not read."""
    evidence: Span | None = None
    error: str | None = None


class Place(_Typed):
    passage: int
    """The passage's position, from 0."""
    span: Span


class Evidence(Place):
    also: list[Place] | None = None
    """The other sentences that were read together with this one, if the claim needed several."""


class Claim(_Typed):
    text: str
    span: Span
    verdict: Literal["supported", "contradicted", "unsupported"]
    score: float
    """The probability that the passages support the claim."""
    evidence: Evidence | None
    conflict: Place | None
    """A place in another passage that says the opposite."""
    error: str | None = None


class CheckedAnswer(_Typed):
    id: Id
    supported: bool
    """Whether every claim is supported."""
    score: float
    """The score of the weakest claim."""
    claims: list[Claim]
    threshold: dict[str, float] | None = None
    """With `min_precision`, the lowest `score` that counts, and its `precision` and `recall`."""
    truncated: bool | None = None
    error: str | None = None


class PredictResponse(_Typed):
    model: ModelInUse
    results: list[Prediction]


class CheckResponse(_Typed):
    model: ModelInUse
    results: list[CheckedAnswer]


class Health(_Typed):
    status: Literal["ok"]
    model: ModelInUse | None = None
    """This is left out if the server needs a token and the request has none."""


class Error(_Typed):
    error: str
    """The cause."""
