"""Holds a compiled candidate against its author's own configs, for the harm that no test of its output can rule out.

Each knob refuses what it knows to be unsafe. But an option, a tile or a folded size also changes what Triton decides
by itself, and that shows only in the binary's IR.
"""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lowtune.lowering.analysis.assumptions import hinted_widths
from lowtune.lowering.analysis.buffers import idle_barriers
from lowtune.lowering.analysis.dataflow import ATOMICS, LOADS, STORES, innermost_loops
from lowtune.lowering.analysis.hazards import pipeline_depth, programs_wait, unproven_pipelines
from lowtune.lowering.analysis.threads import thread_hazard
from lowtune.lowering.ir.layouts import expanded, layout_field
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Op
from lowtune.lowering.knob import AUTO, KnobValue
from lowtune.lowering.knobs import KNOBS, OPTIONS
from lowtune.lowering.lower import lower, site_of
from lowtune.lowering.resources import find_resources
from lowtune.lowering.site import Site
from lowtune.lowering.tiling.proof import with_constexprs
from lowtune.lowering.triton_compat.compiling import stock_ttir, with_options

# The values that one of the author's configs gives to those of Triton's options that are knobs.
Options = Mapping[str, Any]
# The most that have given right results over idle barriers.
SAFE_STAGES = 4
# These pass data between threads, and their barriers may be all that orders a kernel's accesses.
_EXCHANGES = (
    "tt.reduce",
    "tt.scan",
    "tt.gather",
    "tt.histogram",
    "tt.dot",
    "ttg.convert_layout",
    "ttg.local_",
    "ttng.",
)
# By its source lines and its description, how large a loss is. Only sizes under one key can be compared.
Losses = dict[tuple[tuple[int, ...], str], float]
_MATMULS = ("tt.dot", "tt.dot_scaled", "ttng.warp_group_dot", "ttng.tc_gen5_mma", "ttng.tc_gen5_mma_scaled")


@dataclass(frozen=True)
class Risks:
    """What is acceptable in a binary only as far as the author's has it too."""

    # By source line, the depth of each pipelined loop in which a load may read an earlier store.
    pipelines: dict[int | None, int]
    # How often each load of those loops is issued, by its kind and source line. Triton pipelines only wide ones.
    loads: dict[tuple[str, int | None], int]
    # By source line, the bits that a thread moves at once on the word of a hint about loaded values.
    hinted_widths: dict[int | None, int]
    losses: Losses
    # The programs that an SM holds, if they wait for each other.
    resident: int | None
    # The depth of its pipelines, if Triton has left it barriers that nothing waits on.
    stages_over_barriers: int
    # Triton 3.9 may do so with no barrier for the cluster, which gave wrong results on an H100.
    reads_other_blocks: bool

    def beyond(self, authors: "Risks") -> str | None:
        if self.reads_other_blocks > authors.reads_other_blocks:
            return "a block would read another's shared memory, and Triton may not order the two"
        for line, depth in self.pipelines.items():
            if depth > authors.pipelines.get(line, 0):
                return f"Triton would pipeline the loop at line {line}, where a load may read an earlier store"
        for (kind, line), count in self.loads.items():
            if count > max(authors.loads.get((kind, line), 0), kind == "tt.load"):
                return f"Triton would issue the load at line {line} early, where it may read an earlier store"
        for line, bits in self.hinted_widths.items():
            if bits > authors.hinted_widths.get(line, 0):
                return f"the access at line {line} would be wider, on a hint about loaded values that may not hold"
        if (self.resident or 0) < (authors.resident or 0):
            return "its programs wait for each other, and fewer of them would fit on the GPU"
        if self.stages_over_barriers > max(authors.stages_over_barriers, SAFE_STAGES):
            return "with specialised warps and this many stages, Triton may overwrite a tile"
        for (lines, description), size in self.losses.items():
            if size > authors.losses.get((lines, description), 0):
                place = f"at line {lines[-1]}, " if lines else ""
                return f"it is less precise than the author's config: {place}it {description}"
        return None


def risks_of(compiled: Any, site: Site) -> Risks:
    pipelines, ttgir = unproven_pipelines(site), Module(compiled.asm["ttgir"])
    loops = [loop for loop in innermost_loops(site.module.kernel) if site.module.source_line(loop) in pipelines]
    lines = {site.module.source_line(op) for loop in loops for op in loop.walk() if op.name in LOADS}
    loads = Counter((op.name, line) for op in ttgir.find(*LOADS) if (line := ttgir.source_line(op)) in lines)
    resident = find_resources(compiled, site.target, False).programs_per_unit if programs_wait(site) else None
    stages = (
        max((pipeline_depth(site, loop) for loop in site.module.kernel.loops), default=0) if idle_barriers(ttgir) else 0
    )
    widths = hinted_widths(site.module, ttgir)
    is_remote = site.options.get("num_ctas", 1) > 1 and "ld.shared::cluster" in compiled.asm.get("ptx", "")
    return Risks(pipelines, dict(loads), widths, precision_losses(ttgir), resident, stages, is_remote)


def refusal(
    compiled: Any,
    site: Site,
    knobs: Mapping[str, KnobValue],
    authors: Sequence[Options],
    tiles: Mapping[str, int] | None = None,
) -> str | None:
    """Why the binary must not stand in for any of `authors`, the configs that have its constexprs.

    `site` is the binary's own. A config is compiled only if the binary has a risk that the config may share.
    `tiles` has the configs' own values for the constexprs that differ, and are proved not to matter.
    """
    rest = {name: value for name, value in site.options.items() if name not in OPTIONS}
    written = with_constexprs(site.kernel, tiles or {})
    facts = replace(site.facts, grid=None) if tiles else site.facts
    kernels = [with_options(written, {**rest, **options}, site.target) for options in authors]
    own, theirs = with_options(site.kernel, site.options, site.target).options, [k.options for k in kernels]
    is_steered = any(value != AUTO for value in knobs.values())
    if not kernels or (own in theirs and not (is_steered or tiles)):
        return None
    if all(each["num_warps"] != own["num_warps"] for each in theirs) and site.source.reads_num_warps:
        return "the kernel reads its number of warps, so another number is another program"
    ttgir, risks = Module(compiled.asm["ttgir"]), risks_of(compiled, site)
    hazard = thread_hazard(site, ttgir)
    if hazard and is_steered:
        # A rewrite can hide a proof, as when programs become iterations.
        is_reshaped = any(knob.reshapes_tiles and knobs.get(name, AUTO) != AUTO for name, knob in KNOBS.items())
        hazard = thread_hazard(site.at(stock_ttir(site.kernel, site.target)), ttgir, is_reshaped)
    if not (hazard or any(vars(risks).values())):
        return None
    reasons = []
    for kernel in kernels:
        try:
            stock = lower(kernel, site.target, {}, facts)
        except OSError:
            # A full disk says nothing about the config.
            raise
        except Exception:
            # Triton's failures share no base class, and its autotuner passes over such a config too.
            continue
        has_moved = hazard and _thread_map(ttgir) != _thread_map(Module(stock.asm["ttgir"]))
        reason = risks.beyond(risks_of(stock, site_of(stock, kernel, site.target, facts)))
        if not (has_moved or reason):
            return None
        reasons.append(reason or f"it moves elements between threads, and {hazard}")
    return next(iter(reasons), "the author's own config does not compile, so nothing vouches for it")


def _thread_map(ttgir: Module) -> set[object]:
    """Equal for binaries in which the same threads touch and exchange the same elements."""
    ops = (op for op in ttgir.root.walk() if op.name.startswith((*LOADS, *STORES, *ATOMICS, *_EXCHANGES)))
    return {ttgir.root.text, *((op.name, expanded(ttgir, op.types), *ttgir.source_positions(op)) for op in ops)}


def precision_losses(ttgir: Module) -> Losses:
    """The order of a sum in 32 bits or more counts as no loss."""
    losses: Losses = {}
    for op in ttgir.find(*_MATMULS, "tt.reduce", "tt.scan"):
        lines = tuple(position.line for position in ttgir.source_positions(op))
        for description, size in (_of_matmul if op.name in _MATMULS else _of_reduction)(op, ttgir):
            losses[lines, description] = max(size, losses.get((lines, description), 0))
    return losses


def _of_matmul(op: Op, ttgir: Module) -> Iterator[tuple[str, float]]:
    shape, element = re.findall(r"<((?:\d+x)+)(\w+)", op.types)[0]
    result = expanded(ttgir, op.types.rpartition(" -> ")[2])
    is_on_matrix_unit = op.name.startswith("ttng.") or bool(re.search(r"nvidia_mma|amd_mfma|amd_wmma", result))
    if re.search(r"tensor<[\dx]+b?f16", result):
        yield "sums a matmul in 16 bits", 1 if is_on_matrix_unit else 2
    if not is_on_matrix_unit:
        return
    if element.startswith("f8") or op.name.endswith("_scaled"):
        # Hopper's warp-group instruction keeps about 14 bits. Vendors do not state what the others keep.
        run = _imprecise_run(op, int(shape.split("x")[-2])) if op.name == "ttng.warp_group_dot" else 1
        yield f"sums fp8 products with a matrix instruction ({op.name}) that may keep fewer bits", run
    # AMD has exact instructions for float32 too. Those for xf32 take twice the depth.
    if element == "f32" and ("amd_" not in result or math.prod(layout_field(result, "instrShape")[::2]) == 128):
        yield "rounds a matmul's float32 operands to tf32", 1


def _imprecise_run(dot: Op, depth: int) -> float:
    """How many products are summed before the result reaches a true float32."""
    limit = dot.integer("maxNumImpreciseAcc") or 0
    if 0 < limit <= depth:
        return limit
    return depth if dot.operands[2].owner.name == "arith.constant" else math.inf


def _of_reduction(op: Op, ttgir: Module) -> Iterator[tuple[str, float]]:
    """A thread adds its own elements one after another. Between threads the sum is a tree, which loses far less."""
    rounds = any(re.match(r"arith\.(add|sub|mul)f|math\.", step.name) and "f16" in step.types for step in op.walk())
    if rounds:
        tile, axis = op.tiles[0], op.axis
        threads = _threads_along(expanded(ttgir, tile.layout or ""), axis, tile.shape[axis])
        yield "gives each thread more terms of a sum in 16 bits", max(1, tile.shape[axis] // threads)


def _threads_along(layout: str, axis: int, length: int) -> int:
    """How many share the elements along one axis."""
    if sliced := re.match(r"#ttg\.slice<\{dim = (\d+), parent = (.*)\}>", layout):
        return _threads_along(sliced[2], axis + (axis >= int(sliced[1])), length)
    if layout.startswith("#ttg.linear"):
        bases = [ast.literal_eval(each) for each in re.findall(r"(?:lane|warp) = (\[\[.*?\]\])", layout)]
        return 1 << sum(bool(basis[axis]) for each in bases for basis in each)
    if layout.startswith("#ttg.blocked"):
        own, lanes, warps = (layout_field(layout, k)[axis] for k in ("sizePerThread", "threadsPerWarp", "warpsPerCTA"))
        return max(1, min(lanes * warps, length // own))
    # A matrix layout has at least two lanes along each axis.
    return 2 * layout_field(layout, "warpsPerCTA")[axis] if layout.startswith(("#ttg.nvidia", "#ttg.amd_mfma")) else 1
