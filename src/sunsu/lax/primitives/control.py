"""The rows of the table for the primitives that hold programs.

Going down traces the jaxpr again through the public function, which checks what a library built.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sunsu import lax
from sunsu.engine import core
from sunsu.engine.control.call import call, grid_call
from sunsu.engine.control.cond import cond_primitive
from sunsu.engine.control.scan_rules import scan_primitive
from sunsu.engine.control.while_loop import while_primitive
from sunsu.engine.core import Array, ArrayLike, Derived, Params, Program, Rule, Tangent, Zero
from sunsu.engine.core.records import Cond, Scan, While
from sunsu.engine.custom import checkpoint
from sunsu.engine.custom.custom_jvp import custom_jvp_call
from sunsu.engine.custom.custom_vjp import custom_vjp_call
from sunsu.engine.custom.rules import Custom, CustomRule, SymbolicZero, for_rule
from sunsu.lax.primitives.groups import FlatTree, nones, pack
from sunsu.lax.primitives.jaxprs import Jaxpr, inner_jaxpr, jaxpr_as_fun
from sunsu.lax.primitives.vocabulary import BUILT_IN, BuiltIn, Interpreter, Shown, down, row, up
from sunsu.lax.primitives.wrapped import wrap_init


def _jit(*args: ArrayLike, jaxpr: Jaxpr, name: str = "jit", **options: object) -> list[Array]:
    return call(*jaxpr.consts, *args, program=jaxpr.program, name=name)


jit_p = down("jit", _jit, several=True)
for _name in ("call", "closed_call"):
    down(_name, lambda *args, call_jaxpr, **options: jaxpr_as_fun(call_jaxpr)(*args), several=True)


def _pallas_call(*args: ArrayLike, jaxpr: Jaxpr, name: str) -> list[Array]:
    return grid_call(*jaxpr.consts, *args, program=jaxpr.program, name=name)


pallas_call_p = down("pallas_call", _pallas_call, several=True)


@up(grid_call)
def _grid_call(*args: Array, program: Program, name: str) -> Shown:
    return Shown(pallas_call_p, args, {"jaxpr": inner_jaxpr(program), "name": name})


@up(call)
def _call(*args: Array, program: Program, name: str) -> Shown:
    return Shown(jit_p, args, {"jaxpr": inner_jaxpr(program), "name": name, "inline": False})


def _cond(index: ArrayLike, *args: ArrayLike, branches: Sequence[Jaxpr], **hints: object) -> object:
    return lax.switch(index, list(map(jaxpr_as_fun, branches)), *args)


cond_p = down("cond", _cond, several=True)


@up(cond_primitive)
def _choice(*args: Array, choice: Cond) -> Shown:
    return Shown(cond_p, args, {"branches": tuple(map(inner_jaxpr, choice.branches))})


def _while(
    *args: ArrayLike, cond_nconsts: int, cond_jaxpr: Jaxpr, body_nconsts: int, body_jaxpr: Jaxpr
) -> list[Array]:
    tested, stepped, start = core.cut(args, cond_nconsts, body_nconsts)
    return lax.while_loop(
        lambda carry: jaxpr_as_fun(cond_jaxpr)(*tested, *carry)[0],
        lambda carry: jaxpr_as_fun(body_jaxpr)(*stepped, *carry),
        start,
    )


while_p = down("while", _while, several=True)


@up(while_primitive)
def _while_loop(*args: Array, loop: While) -> Shown:
    """Both of our programs take the same constants, and JAX lists them once for each."""
    constants = loop.inputs(args).constants
    params = {
        "cond_nconsts": len(constants),
        "cond_jaxpr": inner_jaxpr(loop.condition),
        "body_nconsts": len(constants),
        "body_jaxpr": inner_jaxpr(loop.body),
    }
    return Shown(while_p, [*constants, *args], params)


class _ScanParams(Params):
    """Code for JAX 0.10 may still read the counts that `ft_in` has replaced."""

    def __missing__(self, name: str) -> int:
        return len(self["ft_in"].unpack()[{"num_consts": 0, "num_carry": 1}[name]])


def _scan(
    *args: ArrayLike,
    jaxpr: Jaxpr,
    length: int,
    reverse: bool,
    ft_in: FlatTree | None = None,
    num_consts: int | None = None,
    num_carry: int | None = None,
    **hints: object,
) -> list[Array]:
    sizes = list(map(len, ft_in.unpack())) if ft_in is not None else [0, 0]
    counts = [size if n is None else n for size, n in zip(sizes, (num_consts, num_carry))]
    constants, start, xs = core.cut(args, *counts)

    def step(carry: list[Array], x: list[Array]) -> list[list[Array]]:
        return core.cut(jaxpr_as_fun(jaxpr)(*constants, *carry, *x), len(carry))

    carry, ys = lax.scan(step, start, xs, length, reverse)
    return carry + ys


scan_p = down("scan", _scan, several=True)


@up(scan_primitive)
def _scan_loop(*args: Array, loop: Scan) -> Shown:
    params = _ScanParams(reverse=loop.reverse, length=loop.length, unroll=1)
    params["jaxpr"] = inner_jaxpr(loop.body)
    params["ft_in"] = pack(nones(len(group)) for group in loop.inputs(args))
    params["ft_out"] = pack(nones(len(group)) for group in loop.outputs(loop.body.outputs))
    return Shown(scan_p, args, params)


def _remat(
    *args: ArrayLike, jaxpr: Jaxpr, prevent_cse: bool, policy: Rule | None, **hints: object
) -> list[Array]:
    function = checkpoint.checkpoint(jaxpr_as_fun(jaxpr), prevent_cse=prevent_cse, policy=policy)
    return function(*args)


remat_p = BUILT_IN["remat_p"] = BuiltIn("remat2", _remat, several=True)
row("name", checkpoint.checkpoint_name, checkpoint.named, name="name")
row("optimization_barrier", lambda *args: lax.optimization_barrier(args), checkpoint.barrier)


@up(checkpoint.remat_call)
def _checkpoint(*args: Array, program: Program, **ours: object) -> Shown:
    params = {
        "prevent_cse": ours["prevent_cse"],
        "differentiated": ours["repeats"],
        "policy": ours["policy"],
    }
    return Shown(remat_p, args, {"jaxpr": inner_jaxpr(program), **params})


@dataclass(frozen=True)
class _FlatJVP:
    """One of our rules, as JAX's: from primals and tangents in one list to another such list."""

    rule: Rule

    def __call__(self, *args: Array) -> list[object]:
        primals, given = core.cut(args, len(args) // 2)
        results, tangents = self.rule(primals, list(map(_tangent, primals, given)))
        return [*results, *(for_rule(each, True) for each in tangents)]


def _tangent(primal: Array, tangent: ArrayLike | SymbolicZero) -> Tangent:
    if isinstance(tangent, SymbolicZero) or primal.type.kind not in "fc":
        return Zero(primal.type.tangent())
    return core.as_array(tangent)


class _CustomCall(BuiltIn):
    """A function with a derivative rule. It is bound with the two as `subfuns`."""

    def get_bind_params(self, params: Params) -> Params:
        if "subfuns" in params:
            return params
        subfuns = wrap_init(jaxpr_as_fun(params["call_jaxpr"])), params["jvp_jaxpr_fun"]
        return {"subfuns": subfuns, "symbolic_zeros": params["symbolic_zeros"]}

    def hand_to(self, trace: Interpreter, args: Sequence[object], params: Params) -> object:
        params = self.get_bind_params(params)
        fun, jvp = params["subfuns"]
        # Our rules take zeros in either form, and a trace's own values may only take arrays.
        zeros = params["symbolic_zeros"] and not isinstance(jvp.f, _FlatJVP)
        return trace.process_custom_jvp_call(self, fun, jvp, args, symbolic_zeros=zeros)


def _custom(ours: core.MultiPrimitive) -> None:
    def function(*args: ArrayLike, **params: object) -> list[Array]:
        given = primitive.get_bind_params(params)
        fun, jvp = given["subfuns"]

        def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
            dots = [for_rule(each, given["symbolic_zeros"]) for each in tangents]
            found = jvp.call_wrapped(*primals, *dots)
            results, dots = core.cut(found, len(found) // 2)
            results = list(map(core.as_array, results))
            return results, list(map(_tangent, results, dots))

        def flat(*operands: Array) -> list[Array]:
            return list(map(core.as_array, fun.call_wrapped(*operands)))

        return Custom(ours, fun.__name__, flat, rule, ()).apply(list(map(core.as_array, args)))

    primitive = down(ours.name, function, several=True, kind=_CustomCall)

    @up(ours)
    def shown(*args: Array, program: Program, rule: CustomRule) -> Shown:
        params = {"call_jaxpr": inner_jaxpr(program), "num_consts": 0, "symbolic_zeros": True}
        return Shown(
            primitive, args, params | {"jvp_jaxpr_fun": wrap_init(_FlatJVP(rule.function))}
        )


_custom(custom_jvp_call)
_custom(custom_vjp_call)
