"""Lists the public names of JAX that Sunsu lacks, for docs/differences.md.

Names that have a reason in `REASONS` are counted under it, and any other is spelt out. `--all`
prints every one, and `--write` updates that page. JAX's names are kept in `jax_names.txt`, since
the release that Sunsu follows needs a newer Python than Sunsu does. `--record` reads them from the
installed JAX.
"""

import __future__

import fnmatch
import importlib
import pkgutil
import sys
import types
import warnings
from pathlib import Path

NAMES = Path(__file__).with_name("jax_names.txt")
PAGE = Path(__file__).parents[1] / "docs" / "differences.md"
START, END = "<!-- missing: start -->", "<!-- missing: end -->"
# Their submodules serve accelerators, or JAX's own tools. Only the top level of each is compared.
SHALLOW = ("jax.experimental.", "jax.lib.", "jax.tools.", "jax.extend.mlir")
CLASSES = ("jax:Array", "jax:Device", "jax:ShapeDtypeStruct", "jax.tree_util:PyTreeDef")

# Why names are missing, and patterns for the names, without the leading "jax.".
REASONS = {
    "GPUs and TPUs: Mosaic, Pallas's dialects, memories and semaphores, cuDNN, clusters' hosts, "
    "topologies, transfers and asynchronous collectives, and their matrix units' formats": """
        experimental.mosaic experimental.rnn experimental.topologies experimental.transfer
        experimental.colocated_python experimental.mesh_utils.device_kind_handler_dict
        extend.pallas jax_to_pallas pallas.fuser pallas.mosaic_gpu pallas.tpu* *pallas.BoundedSlice
        *pallas.CompilerParams *pallas.DeviceIdType *pallas.HOST *pallas.Indirect *pallas.RefUnion
        *pallas.RevisitMode *pallas.core_map *pallas.delay *pallas.enable_* *pallas.get_global
        *pallas.kernel *pallas.lower_as_mlir *pallas.pallas_export_experimental *pallas.select_ref
        *pallas.semaphore* nn.get_scaled_dot_general_config lax.BlockScaling lax.StructuredSparsity
        lax.TpuPipelineParams lax.dot_general_ext lax.precv lax.psend lax.psum_scatter_start
        lax.ragged_all_to_all
    """,
    "XLA: its runtime, foreign functions (`jax.ffi`), partitioner with its unreduced axes, "
    "scheduler, layouts, profiler and protocol buffers, and `jax2tf`": """
        collect_profile executor ffi tools experimental.custom_partitioning
        experimental.donation_recovery experimental.fused experimental.jax2tf experimental.overlap
        experimental.multihost_utils.live_devices experimental.multihost_utils.ProcessFailureError
        experimental.profiler experimental.roofline experimental.scheduling_groups
        experimental.thunky experimental.layout.explicit_layout extend.backend.*
        extend.ifrt_programs extend.sharding extend.xla extend.dtypes interpreters.pxla profiler.*
        sharding.UnreducedKind Device.* tree_util.PyTreeDef.*_using_proto
    """,
    "MLIR: `jax.extend.mlir`, and nearly all of `jax.interpreters.mlir`": """
        extend.lowering extend.mlir experimental.source_mapper interpreters.mlir.*
    """,
}


def modules_below(package):
    for found in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        if not found.name.rpartition(".")[2].startswith("_"):
            yield found.name
            if found.ispkg and not found.name.startswith(SHALLOW):
                yield from modules_below(importlib.import_module(found.name))


def names_in(module):
    """A module's public names. One that holds code of its own also holds helpers: skip those."""
    # Lazy and deprecated names are not among a module's variables.
    listed = {*dir(module), *getattr(module, "__all__", ()), *getattr(module, "_deprecations", ())}
    members = {n: getattr(module, n) for n in listed if n[0] != "_" and hasattr(module, n)}
    own = [n for n, v in members.items() if getattr(v, "__module__", None) == module.__name__]
    if own and module.__name__.startswith(("jax.experimental.", "jax.example_libraries.")):
        return sorted(name for name in own if members[name].__doc__)

    def is_wanted(value):
        if isinstance(value, types.ModuleType):
            return value.__name__.startswith("jax._src.")  # A public one is listed by itself.
        return not isinstance(value, type(__future__.annotations))

    return sorted(name for name, value in members.items() if is_wanted(value))


def record():
    import jax

    lines = [f"# The public names of JAX {jax.__version__}. Written by missing_api.py --record."]
    for name in ["jax", *sorted(modules_below(jax))]:
        # The modules for accelerators do not all import.
        try:
            lines.append(" ".join([name, *names_in(importlib.import_module(name))]))
        except ImportError:
            lines.append(name)
    for name in CLASSES:
        members = [each for each in dir(pkgutil.resolve_name(name)) if each[0] != "_"]
        members = [each for each in members if each != "flat"]  # JAX lacks it too: it only raises.
        lines.append(" ".join([name, *members]))
    NAMES.write_text("\n".join(lines) + "\n", encoding="utf-8")


def working_names(place, names):
    """Those of `names` that Sunsu has and does not only declare. None if it lacks the place."""
    import jax

    from sunsu.compat.declared import names_in as declared_in

    examples = {
        "jax:Array": jax.numpy.ones((1, 1)),
        "jax:Device": jax.devices()[0],
        "jax:ShapeDtypeStruct": jax.ShapeDtypeStruct((), float),
        "jax.tree_util:PyTreeDef": jax.tree.structure(0),
    }
    try:
        holder = examples[place] if place in examples else importlib.import_module(place)
    except ImportError:
        return None
    declared = {name.partition(".")[0] for name in declared_in(place)}
    found = [name for name in names if name not in declared and hasattr(holder, name)]
    return None if declared and not found else found


def missing_names():
    """The dotted names that are missing. A whole module stands for all that is in it."""
    import sunsu.compat

    sunsu.compat.install()
    missing = []
    for line in NAMES.read_text(encoding="utf-8").splitlines()[1:]:
        place, *names = line.split()
        found = working_names(place, names)
        if found is None:
            missing += [place] * (place.rpartition(".")[0] not in missing)
        else:
            missing += [f"{place.replace(':', '.')}.{name}" for name in names if name not in found]
    return missing


def table():
    rows, rest = ["| Names and modules | Which |", "|--:|---|"], missing_names()
    for reason, patterns in REASONS.items():
        found = {name for each in patterns.split() for name in fnmatch.filter(rest, f"jax.{each}")}
        rows.append(f"| {len(found)} | {reason} |")
        rest = [name for name in rest if name not in found]
    if rest:
        names = dict.fromkeys(f"`{name.rpartition('.')[2]}`" for name in rest)
        rows.append(f"| {len(rest)} | Not built: {', '.join(names)} |")
    return "\n".join(rows)


def updated_page():
    before, rest = PAGE.read_text(encoding="utf-8").split(START)
    return f"{before}{START}\n{table()}\n{END}{rest.split(END)[1]}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if "--record" in sys.argv:
        record()
    elif "--write" in sys.argv:
        PAGE.write_text(updated_page(), encoding="utf-8")
    elif "--all" in sys.argv:
        print(*missing_names(), sep="\n")
    else:
        print(table())
