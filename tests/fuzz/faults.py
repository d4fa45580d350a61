"""Deliberate faults, which the fuzzer must find. Each changes a module's text as it is imported."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import NamedTuple


class Fault(NamedTuple):
    module: str  # Under `sunsu`.
    right: str  # It must occur exactly once.
    wrong: str
    needs: str = ""  # To save time, a program without this pattern is counted but not run.

    def applied_to(self, source):
        count = source.count(self.right)
        assert count == 1, f"{self.module} has {self.right!r} {count} times. Update this fault."
        return source.replace(self.right, self.wrong)

    def check(self):
        path = Path(importlib.util.find_spec(f"sunsu.{self.module}").origin)
        compile(self.applied_to(path.read_text()), path, "exec")


def _compiler(module, *change):
    return Fault(f"engine.compiler.{module}", *change)


FAULTS = {
    # Three that were once released.
    "a swap moves past a copy into its source": _compiler(
        "passes.coalesce",
        "final_use[carry] is final_use[source] is copy",
        "{carry, source}.isdisjoint(loop.swapped)",
        "scan|fori|until",
    ),
    "a large total swallows small updates": _compiler(
        "rewrite.sparse_sums", "return rounds_alike", "return True", "zeros_like"
    ),
    "a gradient is summed over the devices twice": Fault(
        "numpy.creation",
        "import varying_over",
        "import vary; varying_over = lambda x, axes: x",
        r"zeros_like\(varying",
    ),
    # One or more for each stage.
    "discharging forgets a write": Fault(
        "engine.references.discharge", "new is not old:", "new is old:", "through_reference"
    ),
    "simplify forgets parameters": _compiler(
        "rewrite.simplify", "*params.items())", "*(p for p in params.items() if p[0] != 'axes'))"
    ),
    "a Fourier transform mirrors without conjugating": _compiler(
        "cpu.routines.fourier.plan", "-stride, True)", "-stride, False)", "rfftn"
    ),
    "a Fourier transform leaves out the last number that is wanted": _compiler(
        "cpu.routines.fourier.trimming",
        'Use(params["limits"],',
        'Use(tuple(n - 1 for n in params["limits"]),',
        "fftn",
    ),
    "precompute runs a reversed scan's counters forwards": _compiler(
        "rewrite.precompute",
        "_run(scan, loop, ticking",
        "_run(scan, loop._replace(reverse=False), ticking",
        r"uint32\(7\)",
    ),
    "a block stops with its first member": _compiler(
        "blocks.widen", 'wanted, "bit_or")', 'wanted, "bit_and")', "ballast"
    ),
    "the last block is left out": _compiler(
        "blocks.sizing", "-(-self.members // self.size)", "self.members // self.size", "ballast"
    ),
    "a chain's last block counts some rows twice": _compiler(
        "blocks.resize", "members - members % size, I32", "0, I32", r"\.mT @"
    ),
    "a run of blocks forgets its earlier terms": _compiler(
        "blocks.sizing", "self.runs < self.blocks", "False", r"\.mT @"
    ),
    "lowering does not clamp an index from below": _compiler(
        "ir.expr", "if position.bounds[0] < 0:", "if False:"
    ),
    "lowering vectorises stores that collide": _compiler(
        "lowering.indexing", "ordered=_colliding(updates, windows)", "ordered=()"
    ),
    "a scatter repeats the updates that its last block overlaps": _compiler(
        "cpu.routines.scatter", "(block * BLOCK - self.start)", "(block - block)", r"at\[jnp.arange"
    ),
    "a sparse product drops negative indices": _compiler(
        "cpu.routines.sparse", "_below(index + size, size)", "_below(index, size)", "sparse.BC"
    ),
    "a guarded update forgets which side it is on": _compiler(
        "rewrite.guarded_updates", "elementwise.bit_not(condition)", "condition", r"\(9\)"
    ),
    "a counter starts one step late": _compiler(
        "rewrite.counters", "start, counts.start)", "start, counts.start + 1)", "fori"
    ),
    "a counter stops short of its limit": _compiler(
        "lowering.control", "-counter.is_strict))", "-2))", "filled"
    ),
    "a recurrence starts from the wrong cell": _compiler(
        "passes.recurrences", "[(before, 1), (count,", "[(place, 1), (count,", "filled"
    ),
    "postponed work reads its operands in the wrong order": _compiler(
        "rewrite.precompute", "*inputs.xs, *noted]", "*noted, *inputs.xs]", "lambda old"
    ),
    "a turned array is read in rows": _compiler(
        "lowering.state",
        "stored(self.dense(value, order), value.shape, order)",
        "stored(self.dense(value, order), value.shape)",
    ),
    "any two parts are taken for a roll": _compiler(
        "lowering.layout", "all(map(operator.eq, pieces, parts))", "True", "concatenate|pad"
    ),
    "joined pads trade places": _compiler(
        "rewrite.joined_pads", "first.part, last.part", "last.part, first.part", r"pad.*\+ jnp.pad"
    ),
    "the interior takes in the edges": _compiler(
        "cpu.codegen.kernel", "len(allowed) - (high - low)", "len(allowed) + 1", "pad|concatenate"
    ),
    "a ragged step is done twice in place": _compiler(
        "cpu.codegen.kernel", "not adds and set.isdisjoint(*kernel.accesses())", "True"
    ),
    "hoist moves one of several writers": _compiler("passes.hoist", "writers[buffer] == 1", "True"),
    "merge joins a reader of other elements": _compiler(
        "passes.merge", "load.buffer in written and load not in first.forwarded", "False"
    ),
    "coalesce overwrites neighbours in place": _compiler(
        "passes.liveness", "load.index is place", "True"
    ),
    "liveness forgets the next iteration": _compiler(
        "passes.liveness", "self._births.get(each, -1) < start", "False"
    ),
    "schedule fuses axes that are not adjacent in memory": _compiler(
        "passes.schedule",
        "ex.can_fuse(kernel.nodes, *pair)",
        "ex.can_fuse(kernel.nodes[:2], *pair)",
    ),
    "a product adds its overlapping columns twice": _compiler(
        "cpu.codegen.tiles", "f.select(is_new, total.get(), 0)", "total.get()", r"1600"
    ),
    "a product's tasks leave out a diagonal block": _compiler(
        "passes.products.cutting",
        "across * (across + 1) // 2",
        "max(across * (across + 1) // 2 - 1, 1)",
        r"\.T\)",
    ),
    "a convolution skips a term beside its padding": _compiler(
        "passes.products.padding", "filled.start - others,", "filled.start + 1,", "NHWC"
    ),
    "a word of terms leaves out an odd last one": _compiler(
        "passes.products.words",
        "-(-self.axis.extent // self.terms)",
        "self.axis.extent // self.terms",
        "preferred_element_type",
    ),
    "a task leaves out its last row": _compiler(
        "cpu.codegen.rows",
        "rows.end - number * split.extent,",
        "rows.end - number * split.extent - 1,",
    ),
    "group ignores rows that other tasks write": _compiler(
        "passes.group", "not all(map(aligned, hazards))", "False"
    ),
    "outline loses the statement at a cut": _compiler(
        "passes.outline", "parts.append([])", "parts.append([]); room = _BUDGET; continue"
    ),
    "memory frees what the next iteration needs": _compiler(
        "passes.memory", "self.first[home] <= start", "False"
    ),
    "twins may read other elements": _compiler(
        "cpu.codegen.twins", "*map(node_form, kernel.nodes), *fields", "*fields,"
    ),
    "a store leaves old contents remembered": _compiler(
        "cpu.codegen.contents", "contents.pop(buffer.home, {})", "contents.get(buffer.home, {})"
    ),
    "a shared function gets the first piece every time": _compiler(
        "cpu.maths.calls", "(start + lane) % part.lanes", "lane % part.lanes"
    ),
    "codegen leaves a ragged sum unmasked": _compiler(
        "cpu.codegen.kernel", "point.mask, updated, total", "point.mask, updated, updated"
    ),
    "codegen's mask is one lane too long": _compiler(
        "cpu.codegen.kernel", "opaque(left - start, I32)", "opaque(left - start + 1, I32)"
    ),
    "a narrow float rounds its ties away from zero": _compiler(
        "cpu.maths.narrow", " - 1 + (word >> dropped & 1)", "", "float[468]_"
    ),
    "a wide key loses its second half": _compiler(
        "cpu.maths.ciphers", "key[which // 2]", "key[0]", "rbg|threefry4x32"
    ),
}


class _Loader(importlib.machinery.SourceFileLoader):
    fault: Fault

    def get_code(self, name):
        return self.source_to_code(self.fault.applied_to(self.get_source(name)), self.path)


class _Finder(NamedTuple):
    fault: Fault

    def find_spec(self, name, path, target=None):
        if name != f"sunsu.{self.fault.module}":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = _Loader(name, spec.origin)
        spec.loader.fault = self.fault
        return spec


def plant(name):
    """Make this process import Sunsu with a fault."""
    assert "sunsu" not in sys.modules
    sys.meta_path.insert(0, _Finder(FAULTS[name]))
