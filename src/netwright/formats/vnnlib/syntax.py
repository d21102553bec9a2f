"""Split text into the parenthesised lists of SMT-LIB, which both versions of VNN-LIB use."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from netwright.errors import InputError

MAX_NESTING = 100

_TOKEN = re.compile(
    r""";[^\r\n]*|\r\n?|[\n()]|"[^"]*"|\|[^|]*\||\[[^][()";|]*\]|[^][\s();"|]+|[]["|]"""
)
_SYMBOL = re.compile(r"\|([A-Za-z_?$!@%^&~][\w?$!@%^&~.+*/<>=-]*|[-+*/]|[<>=]+)\|", re.ASCII)


class Node(NamedTuple):
    """A word, or else a list of `items`. A word includes any indices or shape after it."""

    line: int
    word: str = ""
    items: tuple["Node", ...] = ()

    @property
    def head(self) -> str:
        """The word that opens a list, if one does."""
        return self.items[0].word if self.items else ""

    @property
    def shown(self) -> str:
        return repr(self.word[:40] or f"({self.head[:40]} ...)")

    def error(self, cause: str) -> InputError:
        return InputError(f"line {self.line}: {cause}")


def parse(text: str) -> Iterator[Node]:
    """The outermost expressions of `text`, in order. |x| is the same symbol as x."""
    line = 1
    unclosed: list[tuple[int, list[Node]]] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] in "\r\n":
            line += 1
            continue
        if token[0] == ";":
            continue
        if token in ('"', "|"):
            raise Node(line).error(f"this {token} is never closed; the file may be cut short")
        if token == "(":
            if len(unclosed) == MAX_NESTING:
                raise Node(line).error(
                    f"parentheses nest more than {MAX_NESTING} deep; flatten them"
                )
            unclosed.append((line, []))
            continue
        if token != ")":
            node = Node(line, token)
            line += token.count("\n")
            if token[0] == "|" and (plain := _SYMBOL.fullmatch(token)):
                node = Node(node.line, plain[1])
            before = unclosed[-1][1] if token[0] == "[" and unclosed else []
            if before and before[-1].word and "[" not in before[-1].word:
                node = Node(before[-1].line, before.pop().word + token)
        elif unclosed:
            start, items = unclosed.pop()
            node = Node(start, "", tuple(items))
        else:
            raise Node(line).error("this ) closes nothing; remove it")
        if unclosed:
            unclosed[-1][1].append(node)
        else:
            yield node
    if unclosed:
        raise Node(unclosed[0][0]).error("this ( is never closed; the file may be cut short")
