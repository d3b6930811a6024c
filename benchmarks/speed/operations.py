"""Counting the multiplications and additions in a program's matrix products."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxdial.engine.calls import Caller


def product_operations(jitted: Any, *arguments: Any) -> float:
    """NaN if there are products in a loop of unknown length."""
    jaxpr = jitted.trace(*arguments).jaxpr.jaxpr
    return _operations(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def _operations(jaxpr: core.Jaxpr) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, sum(map(_operations, core.jaxprs_in_params(equation.params)))
        if name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            total += (
                2
                * equation.outvars[0].aval.size
                * math.prod(equation.invars[0].aval.shape[x] for x in contracted)
            )
        elif inner:
            total += inner * (
                math.nan if name == "while" else equation.params["length"] if name == "scan" else 1
            )
    return total


def real_share(pack: dict[str, Any]) -> float:
    """Work on padding earns no credit."""
    return float((pack["segments"] > 0).mean()) if "segments" in pack else 1.0


def counting(caller: Caller, run: Callable[[], Any]) -> float:
    """Runs once, which also warms up, and counts the products of all the calls."""
    start, counts = caller.start, []

    def counted(function: Callable, params: Any, packs: Iterable[dict]) -> Any:
        packs = list(packs)
        counts.extend(product_operations(jax.jit(function), params, x) * real_share(x) for x in packs)
        return start(function, params, packs)

    caller.start = counted
    run()
    del caller.start
    return sum(counts)
