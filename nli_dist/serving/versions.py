"""Load the model that a server answers with, and replace it when its alias moves to another version."""

import logging
import re
import time
from typing import NamedTuple

from nli_dist.arguments.models import load_model
from nli_dist.errors import InputError, first_line
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.initial_model import packed
from nli_dist.methods.lookup import import_user_module
from nli_dist.serving.batching import stop_when_abandoned
from nli_dist.serving.metrics import Metrics
from nli_dist.serving.settings import ServerSettings
from nli_dist.tracking.registry import read_alias

logger = logging.getLogger("nli_dist.serving")

POLL_SECONDS = 3.0
_LONGEST_PAUSE_SECONDS = 300
_REGISTERED = re.compile(r"models:/(?P<name>[^/]+?)(?:@(?P<alias>[\w-]+)|/(?P<version>[0-9]{1,18}))/?")


class Version(NamedTuple):
    """A loaded model, and the names by which an answer refers to it."""

    classifier: Classifier
    name: str
    number: int | None
    """The model's version in the registry, if it came from there."""

    @property
    def in_answers(self) -> dict[str, str | int | None]:
        """The `model` that the server's answers name."""
        return {"name": self.name, "version": self.number}

    def __str__(self) -> str:
        return self.name if self.number is None else f"version {self.number} of {self.name}"


class ModelSource:
    """Where a server's model comes from. Only a version's weights are read, and none of the code stored with it."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, match = settings, _REGISTERED.fullmatch(settings.model)
        self.name: str = match["name"] if match else settings.model
        self.alias: str | None = match["alias"] if match else None
        self._fixed = int(match["version"]) if match and match["version"] else None

    def wanted(self) -> int | None:
        """Return the number of the version to serve now, or None for a model that is not in the registry."""
        if self.alias is None:
            return self._fixed
        if (number := read_alias(self.name, self.alias)) is None:
            raise InputError(f"No version of {self.name} has the alias '{self.alias}'.")
        return number

    def load(self, number: int | None) -> Version:
        """Load a version and run it once, so that one which cannot answer is never put to use."""
        settings = self._settings
        for module in settings.imports:
            import_user_module(module)
        uri = settings.model if number is None else f"models:/{self.name}/{number}"
        options = settings.model_dump(include={"precision", "long", "max_length", "window", "window_label"})
        classifier = load_model(packed(load_model(uri, labels=settings.model_labels)), **options)
        classifier.read(["A man is in the park."], ["A man is outside."], [classifier.debias.rule])
        stop_when_abandoned(classifier.network)
        return Version(classifier, self.name, number)


class Follower:
    """Keeps `current` at the version that an alias names. Whatever goes wrong, the version in use stays in use.

    Example:
        follower = Follower(ModelSource(settings), metrics)  # returns when the first version is ready
        threading.Thread(target=follower.follow, daemon=True).start()
    """

    def __init__(self, source: ModelSource, metrics: Metrics) -> None:
        self._source, self._metrics = source, metrics
        self._current: Version | None = None
        self._problem = ""
        self._failed, self._pause, self._retry_at = 0, 0.0, 0.0
        if source.alias is None:
            self._use(source.load(source.wanted()))
        while self._current is None:  # A replica may start before the first promotion, or while the registry is down.
            self.poll()
            time.sleep(0 if self._current else POLL_SECONDS)

    @property
    def current(self) -> Version:
        assert self._current is not None
        return self._current

    def follow(self) -> None:
        """Poll the registry for as long as the process lives. Return at once if there is no alias to follow."""
        while self._source.alias is not None:
            time.sleep(POLL_SECONDS)
            self.poll()

    def poll(self) -> None:
        """Read the alias, and switch to its version if that is another one and can be loaded."""
        try:
            number = self._source.wanted()
        except Exception as error:
            self._metrics.registry_up.set(0)
            return self._report(f"The alias cannot be read. {first_line(error)}")
        assert number is not None
        self._metrics.registry_up.set(1)
        is_current = self._current is not None and self._current.number == number
        self._metrics.outdated.set(not is_current)
        if is_current:
            self._problem, self._failed = "", 0
        elif number != self._failed or time.monotonic() >= self._retry_at:
            self._switch_to(number)

    def _switch_to(self, number: int) -> None:
        try:
            self._use(self._source.load(number))
        except Exception as error:
            # A download may fail only once, but a damaged version must not be downloaded at every poll.
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS) if number == self._failed else POLL_SECONDS
            self._failed, self._retry_at = number, time.monotonic() + self._pause
            self._metrics.load_failures.inc()
            self._report(f"Version {number} cannot be loaded. {first_line(error)}")

    def _use(self, version: Version) -> None:
        if self._current is not None:
            logger.info("Now serving %s.", version)
        self._current = version
        self._metrics.record_version(version.name, version.number)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            logger.warning("%s%s", f"Still serving {self._current}. " if self._current else "", problem)
        self._problem = problem
