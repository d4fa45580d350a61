"""`Exported`: a graph as a function, with its argument checks and its derivative."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

from sunsu.engine import core
from sunsu.engine.base.trees import PyTreeDef, tree_flatten, tree_structure
from sunsu.engine.core import Array, ArrayType, Program, PyTree, user_source
from sunsu.engine.custom.custom_vjp import custom_vjp
from sunsu.engine.dispatch.jitted import PjitFunction, jit
from sunsu.engine.dispatch.stages import Wrapped
from sunsu.engine.primitives.elementwise import zeros
from sunsu.engine.symbolic import solving
from sunsu.engine.symbolic.polynomials import Polynomial, variables_in
from sunsu.engine.symbolic.scopes import SymbolicScope
from sunsu.engine.transforms.derivatives import vjp
from sunsu.engine.transforms.functions import leaf_names
from sunsu.export import files
from sunsu.export.recording import Constants, record
from sunsu.export.replaying import Replay, neutral_settings
from sunsu.export.trees import read_tree, written_tree
from sunsu.export.vocabulary import OPERATIONS, Data, mentioned, read_type, written_type


@dataclasses.dataclass(frozen=True)
class DisabledSafetyCheck:
    """A check that `export` should leave out. Only `platform` has an effect."""

    name: str

    @classmethod
    def platform(cls) -> "DisabledSafetyCheck":
        """Let the function run here, although its `platforms` lack "cpu"."""
        return cls("platform")

    @classmethod
    def custom_call(cls, target_name: str) -> "DisabledSafetyCheck":
        """Accepted, as there are no custom calls."""
        return cls(f"custom_call:{target_name}")

    def is_custom_call(self) -> str | None:
        """The target of the custom call, if this check is for one."""
        return self.name.partition(":")[2] or None


def default_export_platform() -> str:
    """Always "cpu"."""
    return "cpu"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Exported:
    """A traced function that no longer needs its source. `export` and `deserialize` make one.

    Attributes:
        in_tree, in_avals: the structure of `(args, kwargs)`, and the type of each leaf.
        out_tree, out_avals: the same for the result.
    """

    fun_name: str
    in_tree: PyTreeDef
    in_avals: tuple[ArrayType, ...]
    out_tree: PyTreeDef
    out_avals: tuple[ArrayType, ...]
    platforms: tuple[str, ...]
    disabled_safety_checks: tuple[DisabledSafetyCheck, ...]
    _graph: Data
    _constants: Constants  # Shared with the derivatives, so that weights are stored once.
    _scope: SymbolicScope
    _derivative: "Callable[[], Exported] | None"

    nr_devices = 1
    ordered_effects = unordered_effects = ()
    calling_convention_version = files.FORMAT_VERSION

    def call(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        """Apply the function. It is compiled for each shape, and can be transformed again."""
        leaves, tree = tree_flatten((args, kwargs))
        if tree != self.in_tree:
            raise ValueError(
                f"{user_source()}: the arguments of the exported '{self.fun_name}' must have the "
                f"same pytree structure as at export, {self.in_tree}, and not {tree}."
            )
        return self.out_tree.unflatten(self._compiled(*leaves))

    def has_vjp(self) -> bool:
        """Whether `vjp` works, and with it `grad` of `call`."""
        return self._derivative is not None

    def vjp(self) -> "Exported":
        """The function from the flat arguments and cotangents to the arguments' cotangents."""
        if self._derivative is None:
            raise ValueError(
                f"No VJP is available for the exported '{self.fun_name}'. Serialize it with a "
                "higher vjp_order."
            )
        return self._derivative()

    def serialize(self, vjp_order: int = 0) -> bytearray:
        """The function as bytes, with its derivatives up to `vjp_order`."""
        chain = [self]
        for _ in range(vjp_order):
            chain.append(chain[-1].vjp())
        return files.pack([each._written() for each in chain], self._constants.arrays)

    def in_shardings_jax(self, mesh: object) -> tuple[None, ...]:
        """None for each argument: placement is not stored, as it changes no value."""
        return (None,) * len(self.in_avals)

    def out_shardings_jax(self, mesh: object) -> tuple[None, ...]:
        """None for each result."""
        return (None,) * len(self.out_avals)

    def mlir_module(self) -> str:
        """Raises, as there is no MLIR."""
        raise NotImplementedError("Sunsu exports in a format of its own, and has no StableHLO.")

    def __repr__(self) -> str:
        return f"Exported(fun_name={self.fun_name}, ...)"

    def _written(self) -> Data:
        return {
            "name": self.fun_name,
            "arguments": written_tree(self.in_tree),
            "result": written_tree(self.out_tree),
            "result_types": list(map(written_type, self.out_avals)),
            "platforms": self.platforms,
            "disabled_checks": [each.name for each in self.disabled_safety_checks],
            "constraints": [each.text for each in self._scope.constraints],
            "graph": self._graph,
        }

    @functools.cached_property
    def _compiled(self) -> PjitFunction:
        """The graph's derivative would ignore custom rules, so the exported one is used."""

        @custom_vjp
        def exported(*args: Array) -> list[Array]:
            replay = Replay(self._constants.arrays, self._scope, self._dimensions(args))
            with neutral_settings():
                return replay.run(self._graph, args)

        def backward(args: Sequence[Array], cotangents: Sequence[Array]) -> PyTree:
            given = (
                zeros(core.type_of(each)) if aval.kind not in "fc" else each
                for each, aval in zip(cotangents, self.out_avals)
            )
            return self.vjp().call(*args, *given)

        exported.defvjp(lambda *args: (exported(*args), args), backward)

        def call_exported(*args: Array) -> list[Array]:
            return exported(*args)

        return jit(call_exported)

    def _dimensions(self, args: Sequence[Array]) -> Mapping[str, int]:
        """Check the arguments, and find the value of each dimension variable."""
        prefix = f"{user_source()}: the exported '{self.fun_name}'"
        if (
            "cpu" not in self.platforms
            and DisabledSafetyCheck.platform() not in self.disabled_safety_checks
        ):
            raise ValueError(f"{prefix} was exported for {self.platforms}, and not for 'cpu'.")
        positional, keywords = self.in_tree.children()
        names, matches = leaf_names(positional, "args") + leaf_names(keywords, "kwargs"), []
        for name, arg, aval in zip(names, args, self.in_avals):
            if (arg.ndim, arg.dtype) != (aval.ndim, aval.dtype):
                kind = "Rank" if arg.ndim != aval.ndim else "Dtype"
                raise ValueError(f"{prefix}: {kind} mismatch for {name}: {arg.type} is not {aval}.")
            for axis, (declared, given) in enumerate(zip(aval.shape, arg.shape)):
                terms = self._scope.terms(declared)
                matches.append(solving.Match(terms, given, f"{name}.shape[{axis}]"))
        try:
            return solving.solve(matches, self._scope)
        except ValueError as error:
            raise ValueError(f"{prefix}: Shape mismatch: {error}") from None


def export(
    fun_jit: Wrapped,
    *,
    platforms: Sequence[str] | None = None,
    disabled_checks: Sequence[DisabledSafetyCheck] = (),
) -> Callable[..., Exported]:
    """A function that traces `fun_jit` for some arguments, and gives it as an `Exported`.

    The arguments are arrays or `ShapeDtypeStruct`s, whose shapes may be symbolic. Static ones are
    fixed, and are not passed to `call`.
    """
    if not isinstance(fun_jit, PjitFunction):
        raise ValueError(f"Function to be exported must be the result of `jit`, not {fun_jit!r}.")

    def exported_for(*args: PyTree, **kwargs: PyTree) -> Exported:
        traced = fun_jit.trace(*args, **kwargs)
        if traced.entry.has_references:
            raise NotImplementedError("A function of mutable references cannot be exported.")
        program, captured, out_tree = traced.entry.traced
        in_avals, constants = tuple(program.input_types[len(captured) :]), Constants()
        graph = record(program, captured, constants)
        made = Exported(
            traced.fun_name, traced.in_tree, in_avals, out_tree, tuple(program.output_types),
            tuple(platforms or ["cpu"]), tuple(disabled_checks), graph, constants,
            _scope_of(in_avals), functools.cache(lambda: _derivative(made, program, captured)),
        )  # fmt: skip
        _check_solvable(made)
        return made

    return exported_for


def _derivative(primal: Exported, program: Program, captured: Sequence[Array]) -> Exported:
    count = len(primal.in_avals)

    def backward(*args: Array) -> list[Array]:
        _, pull_back = vjp(lambda *primals: program(*captured, *primals), *args[:count])
        found = zip(pull_back(list(args[count:])), primal.in_avals)
        return [each if aval.kind in "fc" else zeros(aval.tangent()) for each, aval in found]

    in_avals = (*primal.in_avals, *(each.tangent() for each in primal.out_avals))
    derived, held = core.stage(backward, in_avals)
    made: Exported = dataclasses.replace(
        primal,
        fun_name=f"{primal.fun_name}_vjp",
        in_tree=tree_structure((in_avals, {})),
        in_avals=in_avals,
        out_tree=tree_structure(primal.in_avals),
        out_avals=tuple(derived.output_types),
        _graph=record(derived, held, primal._constants),
        _derivative=functools.cache(lambda: _derivative(made, derived, held)),
    )
    return made


def _scope_of(avals: Sequence[ArrayType]) -> SymbolicScope:
    """The scope of the first dimension. It refuses those of any other when it meets them."""
    scopes = (getattr(size, "scope", None) for each in avals for size in each.shape)
    return next((each for each in scopes if isinstance(each, SymbolicScope)), SymbolicScope())


def _check_solvable(made: Exported) -> None:
    scope = made._scope
    declared: list[Polynomial] = [scope.terms(n) for each in made.in_avals for n in each.shape]
    used = set[str]().union(
        *map(variables_in, [*declared, *map(scope.terms, mentioned(made._graph, "size"))])
    )
    declared += [each.declared for each in solving.equalities(scope)]
    known = {step.variable for step in solving.steps(declared)}
    # Tracing may have relied on any constraint that concerns the arguments, so it must be checked.
    constrained = (variables_in(each.difference) for each in scope.constraints)
    used = used.union(*(names for names in constrained if names & known))
    if unknown := used - known:
        raise ValueError(
            f"{user_source()}: Cannot solve for the dimension variables {sorted(unknown)} of "
            f"'{made.fun_name}'. Each must follow from the size of an argument in which it is "
            "linear, as 'b' does from '2*b + 1'."
        )


def deserialize(blob: bytes | bytearray) -> Exported:
    """The function that `Exported.serialize` stored. Loading runs no code from the bytes."""
    try:
        functions, arrays = files.unpack(blob)
        constants, scope = Constants(), SymbolicScope(functions[0]["constraints"])
        constants.arrays = arrays
        return functools.reduce(
            lambda derivative, data: _read(data, constants, scope, derivative),
            reversed(functions[:-1]),
            _read(functions[-1], constants, scope, None),
        )
    except ValueError as error:
        raise ValueError(f"{user_source()}: cannot load the exported function: {error}.") from None
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{user_source()}: cannot load the exported function: it is malformed, or from a "
            f"newer release ({error!r})."
        ) from None


def _read(
    data: Data, constants: Constants, scope: SymbolicScope, derivative: Exported | None
) -> Exported:
    graph = data["graph"]
    if unknown := mentioned(graph, "primitive") - OPERATIONS.keys():
        raise ValueError(f"this release lacks the operations {sorted(unknown)}. Upgrade Sunsu")
    in_avals, out_avals = (
        tuple(read_type(each, scope.parse) for each in types)
        for types in (graph["inputs"], data["result_types"])
    )
    return Exported(
        data["name"], read_tree(data["arguments"]), in_avals, read_tree(data["result"]), out_avals,
        tuple(data["platforms"]), tuple(map(DisabledSafetyCheck, data["disabled_checks"])), graph,
        constants, scope, None if derivative is None else lambda: derivative,
    )  # fmt: skip
