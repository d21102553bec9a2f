"""The `netwright` program: its commands, and how their failures reach the user."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

import click

from netwright.cli.guard import guard
from netwright.cli.listing import ListedGroup
from netwright.cli.streams import as_options, discard, program_streams
from netwright.errors import NetwrightError

JOBS = {
    "Build a network": ("compile", "frontier", "fit", "kan"),
    "Check a network": ("verify", "inspect", "report"),
    "Use a network": ("eval", "export", "convert"),
    "Optimise and simulate": ("minimize", "rom"),
    "Study depth and training": ("separate", "flatten", "spectrum", "landscape"),
}


@click.group(
    cls=ListedGroup,
    jobs=JOBS,
    commands={
        name: import_module(f"netwright.cli.{name}").command
        for names in JOBS.values()
        for name in names
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""`netwright COMMAND --help` describes one command. Whole Pyomo models are solved in
    Python, by netwright.solve and netwright.relax.

    Exit status: 0 done or proved, 1 refuted or out of reach, 2 bad input, 3 undecided.""",
)
@click.version_option(package_name="netwright")
def program() -> None:
    """Turn a formula into a small neural network, with a proved error bound.

    \b
      netwright compile "sin(x)/x" --on x=-10:10 --tol 1e-4 -o f.onnx
      netwright verify f.onnx
    """


guard(program)


def main(args: Sequence[str] | None = None) -> None:
    if args is None:  # the process is ours, so spare it a last search for cycles
        atexit.register(gc.freeze)
    with program_streams():
        try:
            sys.exit(program.main(args, "netwright", standalone_mode=False))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(2)
        except click.ClickException as error:
            cause = error.format_message()
            stop = "" if cause.rstrip(")").endswith((".", "?")) else "."
            message, status = f"{cause}{stop} See --help.", 2
        except NetwrightError as error:
            message, status = as_options(str(error)), error.exit_code
        except MemoryError:
            message, status = "out of memory; ask for less, or use a larger machine", 1
        except OSError as error:  # as when standard output is on a full disk
            place = f" ({error.filename})" if error.filename else ""
            message, status = f"the system refused: {error.strerror or error}{place}", 2
            discard(sys.stdout)
        except click.Abort:
            message, status = "interrupted", 130
        except Exception as error:  # Python's own status for it would be 1, which means refuted
            message, status = f"a fault in netwright ({error!r:.300}); please report it", 70
        try:
            click.echo(f"error: {message}", err=True)
        except OSError:
            discard(sys.stderr)
        sys.exit(status)
