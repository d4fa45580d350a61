"""From a program to a graph: plain data, in the words of `vocabulary`.

A graph numbers its values: first its inputs, and then the results of each equation. An operand is
such a number, or `{"constant": position}` in a list of arrays that nested graphs share.
"""

from collections.abc import Sequence
from typing import NoReturn

from sunsu.engine import core
from sunsu.engine.control.scan_rules import scan_primitive
from sunsu.engine.core import Array, ArrayType, ConcreteArray, Params, Primitive, Program, Tracer
from sunsu.export.vocabulary import ADDED, OPERATIONS, Data, written, written_type
from sunsu.lax.primitives.jaxprs import Jaxpr
from sunsu.lax.primitives.vocabulary import show

# These only tell transformations how to treat a program. The derivative is a graph of its own.
_WRAPPERS = {
    "jit",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vmap_call",
    "linear_call",
}
_IDENTITIES = {"name", "sharding_constraint"}


class Constants:
    """The arrays of a graph. One that occurs twice is kept once, as are equal scalars."""

    def __init__(self) -> None:
        self.arrays: list[ConcreteArray] = []
        self._positions: dict[object, int] = {}

    def position(self, array: ConcreteArray) -> int:
        key = array.type, id(array.buffer) if array.ndim else array.buffer.tobytes()
        if key not in self._positions:
            self._positions[key] = len(self.arrays)
            # A new array over the same buffer outlives the donation or deletion of the user's.
            self.arrays.append(ConcreteArray(array.type, array.buffer))
        return self._positions[key]


class _Value(Tracer):
    __slots__ = ("number",)

    def __init__(self, owner: "_Recorder", type: ArrayType) -> None:
        self.owner, self.type, self.number = owner, type, owner.count
        owner.count += 1


class _Recorder(core.Trace):
    name = "export"

    def __init__(self, constants: Constants) -> None:
        super().__init__()
        self.constants, self.count = constants, 0
        self.equations: list[Data] = []

    def operand(self, value: Array) -> Data:
        if isinstance(value, _Value):
            return value.number
        if not isinstance(value, ConcreteArray):
            raise ValueError(
                f"{core.user_source()}: export cannot store the traced {value.type} that the "
                "function closes over. Pass it as an argument."
            )
        return {"constant": self.constants.position(value)}

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> object:
        if primitive in ADDED:
            name, operands, shown = ADDED[primitive], args, params
        else:
            theirs, operands, shown = show(primitive, args, params)
            name = theirs.name
        if name in _WRAPPERS:
            return params["program"](*args)
        if name in _IDENTITIES:
            return args[0]
        if name not in OPERATIONS or primitive.name.startswith("user."):
            if primitive.expand is None or primitive.effects is not None:
                _refuse(primitive)
            return primitive.expand(*args, **params)
        if primitive is scan_primitive:
            shown = {
                key: shown[key] for key in ("jaxpr", "length", "reverse", "num_consts", "num_carry")
            }
        types = primitive.listed(primitive.result_types(args, params))
        self.equations.append({
            "primitive": name,
            "operands": list(map(self.operand, operands)),
            "parameters": {key: self.parameter(value) for key, value in shown.items()},
            "results": list(map(written_type, types)),
        })  # fmt: skip
        return primitive.unlisted([_Value(self, each) for each in types])

    def parameter(self, value: object) -> Data:
        if isinstance(value, Jaxpr):
            return {"graph": record(value.program, (), self.constants)}
        if isinstance(value, tuple) and value and isinstance(value[0], Jaxpr):
            return {"graphs": [record(each.program, (), self.constants) for each in value]}
        return written(value)


def _refuse(primitive: Primitive) -> NoReturn:
    raise NotImplementedError(
        f"{core.user_source()}: '{primitive.name}' cannot be exported. A file holds no Python "
        "code, so it can have no host callbacks, such as pure_callback, debug.print and checks, "
        "and no per-device maps. Take that out of the exported function."
    )


def record(program: Program, captured: Sequence[Array], constants: Constants) -> Data:
    """The graph of `program`, whose first inputs are the arrays that it `captured`."""
    program, _ = core.prune(program, (True,) * len(program.outputs))
    types = program.input_types[len(captured) :]
    with _Recorder(constants) as trace:
        results = program(*captured, *[_Value(trace, each) for each in types])
    return {
        "inputs": list(map(written_type, types)),
        "equations": trace.equations,
        "outputs": list(map(trace.operand, results)),
    }
