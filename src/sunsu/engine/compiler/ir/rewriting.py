"""Rewrites expressions node by node, sharing the work on what they have in common."""

import functools
from collections.abc import Callable

from sunsu.engine.compiler.ir.expr import Expr, rebuilt


def rewriter(rule: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A function that applies `rule`, from the leaves up, once to each node that has axes."""

    @functools.cache
    def visit(node: Expr) -> Expr:
        return rule(rebuilt(node, list(map(visit, node.operands)))) if node.axes else node

    return visit
