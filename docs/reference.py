"""Write commands.md and api.md from the help and the docstrings: python docs/reference.py"""

import inspect
from pathlib import Path
from types import ModuleType

import click

import netwright
from netwright.cli.group import program

COMMANDS = """# Commands

Every command follows these rules.

- The exit status is 0 for done or proved, 1 for refuted or out of reach, 2 for bad input, and 3 for
  undecided. An error is a line or two on standard error, with its cause and a remedy. A fault
  in netwright itself is 70, and a closed output pipe changes no status.
- `--json` prints one object and nothing else. Its figures are bare numbers, with their evidence
  beside them: `proved`, `computed` (by a theorem, in floating point) or `estimated` (sampled).
- A file is written completely or not at all, and the same input and `--seed` give the same file.
  No output replaces an input.

This page is written by `docs/reference.py` from `--help`.
"""
API = """# Python API

These names, their arguments and the fields of their results are public, and keep working in later
releases. Everything else is internal. `help(name)` gives the details. Results are immutable, and
failures raise `InputError` (a `ValueError`), `UnreachableError` or `UndecidedError`.

This page is written by `docs/reference.py` from the docstrings.
"""


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def command_sections(command, name):
    if isinstance(command, click.Group):
        for part, inner in command.commands.items():
            yield from command_sections(inner, f"{name} {part}")
        return
    context = click.Context(command, info_name=name)
    words = " ".join(command.help.split("\n\n")[0].split())
    usage = " ".join([name, *command.collect_usage_pieces(context)])
    records = filter(None, (option.get_help_record(context) for option in command.params))
    rows = "".join(f"| `{cell(flags)}` | {cell(text)} |\n" for flags, text in records)
    yield f"\n## {name}\n\n`{usage}`\n\n{words}\n\n| Option | Meaning |\n|---|---|\n{rows}"


def signature(function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    bare = [
        p.replace(default=None) if callable(p.default) and p.default is not p.empty else p
        for p in bare
    ]
    return str(inspect.Signature(bare))


def api_sections(module):
    members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.casefold)}
    yield f"\n## {module.__name__}\n\n| Name | Meaning |\n|---|---|\n"
    for name, member in members.items():
        if not isinstance(member, ModuleType):
            call = "" if inspect.isclass(member) else signature(member)
            summary = inspect.cleandoc(member.__doc__).split("\n\n")[0]
            yield f"| `{name}{cell(call)}` | {cell(summary)} |\n"
    for member in members.values():
        if isinstance(member, ModuleType):
            yield from api_sections(member)


def pages():
    return {
        "commands.md": COMMANDS + "".join(command_sections(program, "netwright")),
        "api.md": API + "".join(api_sections(netwright)),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
