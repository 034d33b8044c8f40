"""What it takes for one block to run several of a kernel's programs."""

import itertools

from lowtune.lowering.analysis.accesses import find_accesses, may_overlap
from lowtune.lowering.analysis.dataflow import SIGNALS, inner_loops
from lowtune.lowering.analysis.hazards import has_impure_code, is_ordered, pipelining_hazard, reordering_hazard
from lowtune.lowering.ir.branches import nested_growth
from lowtune.lowering.ir.ops import ForOp, Op
from lowtune.lowering.site import Site

GRID_READS = ("tt.get_program_id", "tt.get_num_programs")
# These give equal results for equal operands, and do nothing else.
PURE = (
    *("arith.", "math.", "tt.splat", "tt.broadcast", "tt.expand_dims", "tt.make_range", "tt.addptr", "tt.bitcast"),
    *("tt.reshape", "tt.trans", "tt.get_num_programs", "tt.make_tensor_descriptor"),
)
MOST_GROWTH = 4


def sharing_hazard(site: Site) -> str | None:
    """Why each program needs a block of its own."""
    module, options = site.module, site.options
    if hazard := reordering_hazard(site):
        return hazard
    if options["num_ctas"] > 1 or options.get("clc"):
        return "its programs are dealt to clusters"
    if options.get("launch_pdl") or any("grid_dependency" in op.name for op in module.root.walk()):
        return "its programs signal the kernels before and after it"
    if module.find("tt.print") or has_impure_code(site):
        return "a print, or inline code with side effects, may tell blocks apart"
    if any(not op.is_inside(module.kernel) for op in module.find(*GRID_READS)):
        return "a `noinline` callee reads the grid"
    return None


def looping_hazard(site: Site) -> str | None:
    """Why a block cannot run programs in a loop."""
    module = site.module
    if hazard := sharing_hazard(site):
        return hazard
    if nested_growth(module) > MOST_GROWTH:
        return "so many ways lead past its early returns that its code would be copied many times"
    if not {*module.find("tt.make_tensor_descriptor")} <= {*common_ops(site)}:
        return "each program makes descriptors of its own, and a block has room for one set"
    return None


def common_ops(site: Site) -> list[Op]:
    """The kernel's outermost operations that every program runs, and that give the same in all, in order."""
    constant = [] if is_ordered(site) else _unwritten_loads(site)
    known, found = set[Op]([site.module.kernel]), []
    for op in itertools.takewhile(lambda op: op.name != "label", site.module.kernel.body.ops):
        if (op.name.startswith(PURE) or op in constant) and all(value.owner in known for value in op.operands):
            known.add(op)
            found.append(op)
    return found


def may_load_ahead(site: Site, loop: ForOp) -> bool:
    """Whether, in a loop over programs, one's loads may be issued before the one before it has ended."""
    # Triton's pipeliner aborts on an operation that it cannot mask.
    if is_ordered(site) or site.module.find("tt.call", "tt.atomic_cas", "tt.assert", *SIGNALS):
        return False
    if inner_loops(loop):
        # The inner loop is to be fused or folded away, so no order within it can be relied on.
        return len(_unwritten_loads(site)) == sum(access.is_plain_read for access in find_accesses(site))
    return not pipelining_hazard(site, loop)


def _unwritten_loads(site: Site) -> list[Op]:
    accesses = find_accesses(site)
    writes = [access for access in accesses if access.writes]
    loads = (access for access in accesses if access.is_plain_read)
    return [load.op for load in loads if not any(may_overlap(site, load, write) for write in writes)]
