"""The `sonograde` command. A subcommand's module is imported only when it runs, so help is instant."""

import atexit
import gc
import importlib
import os
import sys
from errno import ENOMEM, ENOSPC
from io import TextIOWrapper

import click

from sonograde.models.errors import NO_MEMORY, InputError
from sonograde.tools.commands.interrupts import stopping_on_signals
from sonograde.tools.logs import start_logging

COMMANDS = {
    "demo": "Run the service against a simulated scanner.",
    "serve": "Run the service.",
    "analyze": "Run a file through the engine.",
    "replay": "Play a file to a running service, as a scanner would.",
    "send": "Give a running service targets, lesions or the gland.",
    "inspect": "Say what a file, model or live link holds.",
    "report": "Write a one-file HTML report of a procedure.",
    "review": "Open a recording in the console.",
    "simulate": "Write a labelled phantom cohort.",
    "measure": "Measure a sheet's files into tables, with no pathology.",
    "train": "Train a model from a pathology sheet.",
    "evaluate": "Score a model, or cross-validate by patient.",
    "slicer": "Write the script that connects 3D Slicer.",
    "keys": "Make the keys for listening beyond loopback.",
    "bench": "Time the product beside its baselines.",
    "soak": "Run the service for a long time under random faults.",
}
_DISK_FULL = "The disk is full. Free some space, or write to another disk."


class _LazyGroup(click.Group):
    """Imports a subcommand when it is asked for, and turns the user's errors into messages and status 2."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"sonograde.tools.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            try:
                return super().invoke(ctx)
            finally:
                _flush_output()
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough
        except KeyboardInterrupt:
            ctx.exit(130)  # in place of click's status of 1, which would mean that a check had failed
        except (InputError, OSError, MemoryError) as error:
            click.echo(f"Error: {_explain(error)}", err=True)
            ctx.exit(2)


def _explain(error: Exception) -> str:
    code = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or code == ENOMEM:
        return NO_MEMORY
    return _DISK_FULL if code == ENOSPC else str(error)


def _flush_output() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        sys.stdout.close()  # or Python would try again as it exits, and end with a second error
        raise


@click.group(cls=_LazyGroup)
@click.version_option(package_name="sonograde")
def cli() -> None:
    """Live prostate tissue grading from RF and contrast ultrasound. For research use only."""
    if not gc.isenabled():  # The subcommand has now been imported. See `main`.
        gc.freeze()
        gc.enable()


def main() -> None:
    # The matrices are small, and BLAS's idle threads would spin on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # Imports make many objects and little garbage, and collecting among them takes 0.1 s.
    atexit.register(gc.freeze)  # spares the collector a last walk over numba's objects, 0.3 s
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):  # on Windows a pipe or file would get a code page without κ
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    start_logging()
    with stopping_on_signals():
        cli(prog_name="sonograde")
