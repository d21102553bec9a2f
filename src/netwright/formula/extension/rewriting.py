"""A formula on its way to an extension. The checker's rules make each step; this side searches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from flint import fmpq

from netwright.arrays import Bools
from netwright.checker.extensions.branches import where_used
from netwright.checker.extensions.rules import RULES
from netwright.checker.extensions.substitution import Rewriter, replaced
from netwright.checker.formulas import Graph, Node, walk as walk_nodes
from netwright.checker.untrusted import BadFile, Rejected, work_limit
from netwright.formula.definedness import Condition, Fault, Finding, conditions, examine, faults
from netwright.formula.expr import ONE, Expr, above, add, constant, multiply, walk
from netwright.formula.implicit import Equation, is_root
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.rigor.conversion import to_checker

_WORK = 2e6  # of the checker's steps, about two seconds, for one attempt


@dataclass(frozen=True)
class Step:
    """`rule` makes `right` from `nodes[0]` and the other `nodes`, if `obligations` are defined.

    Those that are `implied` need no proof.
    """

    rule: str
    nodes: tuple[Expr, ...]
    right: Expr
    obligations: list[Expr]
    implied: list[Expr]


class Rewriting:
    """`formula` has the root so far. A new node is quoted as the part that it stands for."""

    def __init__(self, formula: Formula, ranges: Ranges) -> None:
        self.formula, self.ranges = replace(formula, spans=dict(formula.spans)), ranges
        self.written, self.steps = formula, list[Step]()
        self._findings: dict[Condition, tuple[Expr, Finding]] = {}
        self._graph = Graph(len(ranges.variables))
        self._nodes = dict(zip(ranges.variables, self._graph.variables, strict=True))
        self._exprs = {node: expr for expr, node in self._nodes.items()}

    @property
    def root(self) -> Expr:
        return self.formula.root

    def faults(self, nodes: Sequence[Expr] | None = None) -> Iterator[Fault]:
        return faults(walk([self.root]) if nodes is None else nodes, self.ranges, self._findings)

    def fault(self, node: Expr, need: Condition) -> Fault | None:
        if need not in self._findings:
            self._findings[need] = examine(need, self.ranges)
        culprit, finding = self._findings[need]
        return None if finding.verdict == "proved" else Fault(node, need, culprit, finding)

    def node(self, root: Expr) -> Node:
        for expr in walk([root], self._nodes):
            numbers = [fmpq(n.numerator, n.denominator) for n in expr.numbers]
            args = [self._nodes[arg] for arg in expr.args]
            self._nodes[expr] = self._graph.rebuild(expr.op, args, numbers)
            self._exprs.setdefault(self._nodes[expr], expr)
        return self._nodes[root]

    def expr(self, root: Node) -> Expr:
        for node in walk_nodes([root], self._exprs):
            numbers = tuple(Fraction(int(n.p), int(n.q)) for n in node.numbers)
            args = tuple(self._exprs[arg] for arg in node.args)
            if node.op in ("add", "mul"):
                expr = (add if node.op == "add" else multiply)(zip(args, numbers, strict=True))
            else:
                expr = Expr(Equation(node.op) if node.equation else node.op, args, numbers)
            self._exprs[node] = expr
            self._nodes.setdefault(expr, node)
        return self._exprs[root]

    def rewriter(self) -> Rewriter:
        return Rewriter(self._graph, to_checker(self.ranges.limits))

    def attempt(self, rule: str, *operands: Expr | Fraction | float) -> Step | None:
        """What a rule makes of its operands, if it applies. Nothing is proved yet."""
        nodes = tuple(each if isinstance(each, Expr) else constant(each) for each in operands)
        rewriter = self.rewriter()
        try:
            with work_limit(_WORK):
                right = RULES[rule](rewriter, *map(self.node, nodes))
        except (Rejected, BadFile, ArithmeticError, RecursionError):
            return None
        obligations = list(map(self.expr, rewriter.obligations))
        implied = [self.expr(node) for node, follows in rewriter.obligations.items() if follows]
        return Step(rule, nodes, self.expr(right), obligations, implied)

    def holds(self, step: Step) -> bool:
        """Whether its obligations are proved. Those of a limit may rest on its part's own."""
        known, given = set[Expr](), set[Condition]()
        own = [step.nodes[0], *step.implied] if step.rule == "limit" else step.implied
        for root in (*own[: step.rule == "limit"], *step.obligations):
            known.update(nodes := walk([root], known))
            if root in own:
                needs = [need for node in nodes for need in conditions(node, self.ranges)]
                given.update(needs, (replace(need, strict=False) for need in needs if need.side))
            elif any(faults(nodes, self.ranges, self._findings, given)):
                return False
        return True

    def result(self, step: Step) -> Expr:
        """The root that a step would leave."""
        return self._images(step).get(self.root, self.root)

    def _images(self, step: Step) -> dict[Expr, Expr]:
        nodes = map(self.node, (self.root, step.nodes[0], step.right))
        return {self.expr(a): self.expr(b) for a, b in replaced(self._graph, *nodes).items()}

    def take(self, step: Step | None) -> bool:
        """Make a step, if there is one that changes something and holds."""
        if step is None or step.right is step.nodes[0] or not self.holds(step):
            return False
        spans, images = self.formula.spans, self._images(step)
        for old, new in images.items():
            spans.update(dict.fromkeys(walk([new], spans), spans[old]))
        self.formula = replace(self.formula, root=images[self.root])
        self.steps.append(step)
        return True

    def with_dropped_roots(self) -> Formula:
        """The formula plus each root of an equation in an obligation, which `holds` passes over."""
        spans, terms = dict(self.formula.spans), [self.root]
        for step in self.steps:
            for node in filter(is_root, walk(step.obligations)):
                spans.setdefault(node, spans[step.nodes[0]])
                terms.append(node)
        return replace(self.formula, root=add((term, 1) for term in terms), spans=spans)

    def above(self, part: Expr) -> list[Expr]:
        """The part and every node that holds it, from the inside out."""
        return above(self.root, part)

    def where_used(self, part: Expr, value: Expr) -> Expr:
        """At most `value` where a part lies in branches that are taken, and 1 elsewhere."""
        nodes = map(self.node, (self.root, part, value, ONE))
        return self.expr(where_used(self.rewriter(), *nodes))

    def is_used(self, part: Expr) -> Bools:
        """At which samples a part lies in branches that are taken."""
        used = {self.root: np.ones(self.ranges.points.shape[1], bool)}
        for node in reversed(self.above(part)):
            masks = [used[node]] * len(node.args)
            if node.op == "where":
                is_above = self.ranges.samples(node.args[0]) > 0
                masks[1:] = used[node] & is_above, used[node] & ~is_above
            for arg, mask in zip(node.args, masks, strict=True):
                used[arg] = used.get(arg, False) | mask
        return used[part]
