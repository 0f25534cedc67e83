"""The `nli-dist` command. It imports nothing heavy until a command runs."""

import gc
import logging
import os
import signal
import sys
import traceback
from contextlib import redirect_stderr
from types import FrameType
from typing import Annotated, NoReturn, TextIO, cast

from typer import Exit, Option, Typer

import nli_dist
from nli_dist.addresses import RedactedStream, redact_library_text
from nli_dist.cli import analysis, cache, corpus, predicting, registry, remote, training
from nli_dist.cli.display import Notices, err, out
from nli_dist.errors import NliDistError, first_line

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (corpus, training, analysis, predicting, registry, remote):
    app.add_typer(commands.app)
app.add_typer(remote.jobs, name="jobs")
app.add_typer(cache.app, name="cache")

_RESUMABLE = {"demo", "train", "tune", "study", "run-submitted"}


class _Stopped(BaseException):
    """Ctrl-C or SIGTERM."""


def _show_version(wanted: bool) -> None:
    if wanted:
        out.print(nli_dist.__version__)
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
    modules: Annotated[
        list[str] | None,
        Option("--import", metavar="MODULE", help="Import your own method first, to open a model with its network."),
    ] = None,
) -> None:
    """Train natural-language-inference models that do not lean on shortcuts."""
    for module in modules or ():
        from nli_dist.methods.lookup import import_own

        import_own(module)


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)  # a second one must not cut the clean-up short
    raise _Stopped(number)


def main() -> None:
    gc.set_threshold(100_000)  # importing torch, Ray and MLflow makes millions of objects, and no garbage
    logger = logging.getLogger("nli_dist")
    logger.handlers, logger.propagate = [Notices()], False
    logger.setLevel(logging.INFO)
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _stop)
    resume = " The same command resumes from the last checkpoint." if _RESUMABLE.intersection(sys.argv[1:2]) else ""
    try:
        with redirect_stderr(cast(TextIO, RedactedStream(sys.stderr))):  # for libraries' logs, and usage errors
            app(prog_name="nli-dist")
    except NliDistError as error:
        err.print(f"Error: {error}", style="red")
        sys.exit(error.exit_code)
    except OSError as error:
        err.print(f"Error: {first_line(error)}", style="red")
        sys.exit(2 if isinstance(error, PermissionError | NotADirectoryError | FileExistsError) else 1)
    except Exception:
        sys.stderr.write(redact_library_text(traceback.format_exc()))
        sys.exit(1)
    except _Stopped as stopped:
        err.print(f"Stopped.{resume}")
        os._exit(128 + stopped.args[0])  # all is cleaned up, and Ray's threads would only delay the exit
