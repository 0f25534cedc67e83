"""The entry point of `nli-dist`. It lists the commands, and turns errors and signals into exit codes."""

import atexit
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
from nli_dist.commands import cache
from nli_dist.commands.audit.cli import audit
from nli_dist.commands.check.cli import check
from nli_dist.commands.compare.cli import compare
from nli_dist.commands.curate.cli import curate
from nli_dist.commands.demo.cli import demo
from nli_dist.commands.evaluate.cli import evaluate
from nli_dist.commands.export.cli import export
from nli_dist.commands.predict.cli import predict
from nli_dist.commands.promote.cli import promote, rollback
from nli_dist.commands.serve.cli import serve
from nli_dist.commands.study.cli import study, study_and_print
from nli_dist.commands.submit.cli import jobs, submit
from nli_dist.commands.train.cli import train, train_and_print
from nli_dist.commands.tune.cli import tune, tune_and_print
from nli_dist.errors import NliDistError, first_line
from nli_dist.terminal.display import ERROR_PREFIX, LogPrinter, err, out
from nli_dist.wording import naming_flags

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(audit, curate, demo, train, tune, study, evaluate, compare),
    *(predict, check, serve, export, promote, rollback, submit),
):
    app.command()(command)
app.add_typer(jobs, name="jobs")
app.add_typer(cache.app, name="cache")

_RESUMABLE = {"demo", "train", "tune", "study", "run-submitted"}


@app.command(hidden=True)
def run_submitted(encoded: str) -> None:
    """Run the command that `nli-dist submit` sent. This is the entrypoint of a job on the cluster."""
    from nli_dist.commands.submit.payload import Payload, importable  # This import would slow down `--help`.

    payload = Payload.decode(encoded)
    payload.check_uploads()
    run = {"train": train_and_print, "tune": tune_and_print, "study": study_and_print}[payload.command]
    with importable(payload.files):
        run(payload.recipe, [], json=False)


class _Stopped(BaseException):
    """The process received Ctrl-C or SIGTERM. The argument is the number of the signal."""


def _show_version(wanted: bool) -> None:
    if wanted:
        out.print(nli_dist.__version__)
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
    modules: Annotated[
        list[str] | None,
        Option("--import", metavar="MODULE", help="Import the module of a custom method, to open its models."),
    ] = None,
) -> None:
    """Train natural-language-inference models that do not lean on shortcuts."""
    for module in modules or ():
        from nli_dist.methods.lookup import import_user_module  # This imports torch.

        import_user_module(module)


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)  # A second signal must not interrupt the clean-up.
    raise _Stopped(number)


def main() -> None:
    gc.set_threshold(100_000)  # Importing torch, Ray and MLflow creates millions of objects, but no garbage.
    atexit.register(gc.freeze)  # Python's last collections would take over a second to free them.
    logger = logging.getLogger("nli_dist")
    logger.handlers, logger.propagate = [LogPrinter()], False
    logger.setLevel(logging.INFO)
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _stop)
    resume = " The same command resumes from the last checkpoint." if _RESUMABLE.intersection(sys.argv[1:2]) else ""
    try:
        # The stream hides secrets in logs and usage errors.
        with naming_flags(), redirect_stderr(cast(TextIO, RedactedStream(sys.stderr))):
            app(prog_name="nli-dist")
    except NliDistError as error:
        err.print(f"{ERROR_PREFIX}{error}", style="red")
        sys.exit(error.exit_code)
    except OSError as error:
        err.print(f"{ERROR_PREFIX}{first_line(error)}", style="red")
        sys.exit(2 if isinstance(error, PermissionError | NotADirectoryError | FileExistsError) else 1)
    except Exception:
        sys.stderr.write(redact_library_text(traceback.format_exc()))
        sys.exit(1)
    except _Stopped as stopped:
        err.print(f"Stopped.{resume}")
        os._exit(128 + stopped.args[0])  # The clean-up is done, and Ray's threads would only delay the exit.
