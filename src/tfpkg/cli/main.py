"""The `tfpkg` command: finds the verb, and turns whatever stops it into an exit status."""

from __future__ import annotations

import gc
import os
import signal
import sys
from importlib import import_module
from types import FrameType
from typing import NoReturn

import click

from tfpkg._version import __version__
from tfpkg.core.errors import TfpkgError

_VERBS = {
    "audit": "Say what will fail in a package or environment, why, and the cure.",
    "fix": "Repair build paths, RPATHs and signatures, and set XLA's data dir.",
    "hook": "Repair and check a package from inside its conda recipe.",
    "compat": "Tabulate which libraries load on which TensorFlow or PyTorch.",
    "diff": "Tell what a new build changes, and which packages it breaks.",
    "sweep": "Judge a whole channel or wheelhouse, and write repodata patches.",
    "inspect": "Show a package's library tree, ABI and GPU targets.",
    "explain": "Say what an error message or a log means, or describe a rule.",
    "init": "Write a feedstock for a TensorFlow op package.",
    "cache": "Show or clear the cache.",
}
_BAD_INPUT, _BUG = 2, 3


class _Verbs(click.Group):
    """Imports only the verb that runs, so that --help is instant."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        command: click.Command = import_module(f"tfpkg.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_VERBS.items()))


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="tfpkg %(version)s")
@click.option(
    "--debug", is_flag=True, help="Log what is read, searched, run and decided, on stderr."
)
def command(debug: bool) -> None:
    """Find, explain and repair the packaging faults of TensorFlow, PyTorch and their ops.

    Exit status: 0 no error, 1 errors, 2 bad usage or unreadable input, 3 a bug in tfpkg.
    """
    if debug:
        from tfpkg.cli.terminal import show_debug_log

        show_debug_log()


class _Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    """Unwinds like Ctrl-C, so that temporary files and child processes are cleaned up."""
    raise _Stopped(number)


def main() -> NoReturn:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The caller closed it, and wants only the exit status.
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, _stop)
    # A run makes many records and few cycles, so the collector would mostly waste time.
    gc.set_threshold(100_000)
    try:
        sys.exit(_run(sys.argv[1:]))
    finally:
        gc.freeze()


def _run(arguments: list[str]) -> int:
    # click's own main() would turn Ctrl-C and a closed pipe into status 1, which means "errors".
    try:
        if "_TFPKG_COMPLETE" in os.environ:
            command.main(prog_name="tfpkg")
        with command.make_context("tfpkg", arguments) as context:
            command.invoke(context)
    except click.exceptions.Exit as finished:
        return finished.exit_code
    except click.ClickException as error:
        error.show()
        return _BAD_INPUT
    except TfpkgError as error:
        return _fail(str(error), _BAD_INPUT)
    except KeyboardInterrupt as stop:
        return _fail("interrupted", 128 + getattr(stop, "number", signal.SIGINT))
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except OSError as error:
        _discard_output()
        place = (
            f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        )
        return _fail(f"{place}{error.strerror or error}", _BAD_INPUT)
    except MemoryError:
        return _fail("out of memory", _BAD_INPUT)
    except Exception:
        sys.excepthook(*sys.exc_info())
        return _fail("this is a bug in tfpkg; please report it with the lines above", _BUG)
    return 0


def _fail(message: str, status: int) -> int:
    from tfpkg.cli.terminal import complain

    complain(message)
    return status


def _discard_output() -> None:
    """Python would try to flush stdout again on its way out, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
