"""Write the pages on the commands and the API from their help: python docs/reference.py"""

import html
import inspect
from collections import Counter
from pathlib import Path
from types import ModuleType

import click

import netwright
from netwright.cli.group import program
from netwright.cli.listing import summary

COMMON_FROM = 3  # an option that so many commands share is described once

COMMANDS = """# Commands

Every command follows these rules.

- The exit status is 0 for done or proved, 1 for refuted or out of reach, 2 for bad input, and 3 for
  undecided. A fault in netwright itself is 70. A closed output pipe does not change the status.
- An error is a line or two on standard error, which give its cause and a remedy.
- `--json` prints [one object](json.md) and nothing else. Beside each figure is its evidence:
  `proved`, `computed` (by a theorem, in floating point) or `estimated` (from samples).
- A file is written completely or not at all, and no output replaces an input. The same input and
  `--seed` give the same file. `--plot` writes .png, .svg, .pdf or .jpg.

`docs/reference.py` generates this page from `--help`.
"""
API = """# Python API

These names, their arguments and the fields of their results are public, and keep working in later
releases. Everything else is internal. `help(name)` gives the details. Results are immutable, and
failures raise `InputError` (a `ValueError`), `UnreachableError` or `UndecidedError`.

`docs/reference.py` generates this page from the docstrings.
"""


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def code(text):
    """Code in a table's cell. GitHub and MkDocs disagree on how backticks escape a bar."""
    if "|" in text:
        return f"<code>{html.escape(text).replace('|', '&#124;')}</code>"
    return f"`{cell(text)}`"


def commands(command, name):
    """Each command that is not a group, with its full name."""
    if isinstance(command, click.Group):
        for part, inner in command.commands.items():
            yield from commands(inner, f"{name} {part}")
    else:
        yield name, command


def options(command):
    """Each option's flags and help."""
    records = (option.get_help_record(click.Context(command)) for option in command.params)
    return [record for record in records if record and record[1]]


def option_table(records):
    rows = "".join(f"| {code(flags)} | {cell(text)} |\n" for flags, text in records)
    return f"\n| Option | Meaning |\n|---|---|\n{rows}" if rows else ""


def command_sections():
    named = dict(commands(program, "netwright"))
    counts = Counter(record for command in named.values() for record in options(command))
    common = sorted(record for record, count in counts.items() if count >= COMMON_FROM)
    yield "\n## Common options\n" + option_table(common)
    for name, command in named.items():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))])
        yield f"\n## {name}\n\n`{usage}`\n\n{summary(command)}\n"
        yield option_table(record for record in options(command) if record not in common)
        if shared := [f"`{flags}`" for flags, text in options(command) if (flags, text) in common]:
            yield f"\n[Common options](#common-options): {', '.join(shared)}.\n"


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
            meaning = inspect.cleandoc(member.__doc__).split("\n\n")[0]
            yield f"| {code(name + call)} | {cell(meaning)} |\n"
    for member in members.values():
        if isinstance(member, ModuleType):
            yield from api_sections(member)


def pages():
    return {
        "reference/commands.md": COMMANDS + "".join(command_sections()),
        "reference/api.md": API + "".join(api_sections(netwright)),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
