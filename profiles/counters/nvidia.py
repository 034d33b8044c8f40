"""Nsight Compute's metrics: which to ask for, and what they say."""

import functools
import math
import re
from collections import defaultdict

from lowtune.profiles.counters.dispatch import Dispatch, conflict_rate, main_stalls, ratio, rounded
from lowtune.profiles.records import Counters

PROFILER = "ncu"
SECTOR_BYTES = 32

TIME = "gpu__time_duration.sum"
# The second name is that of sm120.
READ = ("dram__bytes_read.sum", "dram__bytes_op_read.sum")
WRITTEN = ("dram__bytes_write.sum", "dram__bytes_op_write.sum")
# What the SMs sent to the L2 cache. The totals would count a store again when it crosses to the cache's other half.
STORED = tuple(f"lts__t_sectors_srcunit_tex_op_{operation}.sum" for operation in ("write", "red", "atom"))
L2_SIZE = "device__attribute_l2_cache_size"
L2_HITS = "lts__t_sector_hit_rate.pct"
CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
BANK_PASSES = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"
# The first name is that of sm89.
MATRIX = (
    "sm__pipe_tensor_cycles_active_v2.avg.pct_of_peak_sustained_active",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
)
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
# A warp's cycles for each instruction: in all, and stalled for one reason.
WARP_CYCLES = "smsp__average_warp_latency_per_inst_issued.ratio"
STALL_CYCLES = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
STALL_PERCENT = "smsp__warp_issue_stalled_{}_per_warp_active.pct"
CAUSES = {
    "long_scoreboard": "global memory",
    "lg_throttle": "global memory",
    "tex_throttle": "global memory",
    "drain": "global memory",
    "short_scoreboard": "shared memory",
    "mio_throttle": "shared memory",
    "barrier": "barriers",
    "membar": "barriers",
    "gmma": "matrix unit",
    "math_pipe_throttle": "busy arithmetic units",
    "wait": "earlier instructions",
    "not_selected": "other warps' turn",
    "no_instruction": "instruction fetch",
    "branch_resolving": "branches",
    "sleeping": "sleep",
}
# The details page gives labels in place of names.
LABELS = {"Duration": TIME, "L2 Hit Rate": L2_HITS, "Achieved Occupancy": OCCUPANCY, "Tensor (All)": MATRIX[1]}
KNOWN = {
    *(TIME, *READ, *WRITTEN, *STORED, L2_SIZE, L2_HITS, CONFLICTS, BANK_PASSES, *MATRIX, OCCUPANCY, WARP_CYCLES),
    *(form.format(reason) for form in (STALL_CYCLES, STALL_PERCENT) for reason in CAUSES),
}
# ncu adds these unasked. They describe the machine and the launch.
_NO_COUNTER = re.compile(r"(device|launch|numa|nvlink|c2clink|profiler)__|(sm|smsp)__maximum_warps")


def metrics(arch: str) -> list[str]:
    """ncu fails on a metric that the GPU lacks."""
    memory = 1 if arch == "sm120" else 0
    matrix = MATRIX[0 if arch == "sm89" else 1]
    stalls = [STALL_CYCLES.format(reason) for reason in CAUSES if reason != "gmma" or arch == "sm90"]
    traffic = [READ[memory], WRITTEN[memory], *STORED, L2_HITS]
    return [TIME, *traffic, CONFLICTS, BANK_PASSES, matrix, OCCUPANCY, WARP_CYCLES, *stalls]


def translate(dispatch: Dispatch, writable_bytes: float = math.inf) -> Counters:
    """`writable_bytes` is the size of all that the kernel may write to."""
    values = dispatch.values

    def first(*names: str) -> float | None:
        return next((values[name] for name in names if name in values), None)

    other = {name: value for name, value in values.items() if is_other(name)}
    if (written := first(*WRITTEN)) is not None and STORED[0] in values and L2_SIZE in values:
        other |= {name: values[name] for name in (*WRITTEN, *STORED) if name in values}
        # The cache writes back late: an H100 still held 20 of a transpose's 34 MB when the kernel ended.
        stored = SECTOR_BYTES * sum(values.get(name, 0) for name in STORED)
        written += min(max(0, stored - written), values[L2_SIZE], writable_bytes)
    return Counters(
        kernel=dispatch.kernel,
        dispatch=dispatch.number,
        profiler=dispatch.profiler,
        time_us=ratio(first(TIME), 1000),
        bytes_read=rounded(first(*READ)),
        bytes_written=rounded(written),
        l2_hit_rate=ratio(first(L2_HITS), 100),
        bank_conflicts=rounded(first(CONFLICTS)),
        bank_conflict_rate=conflict_rate(first(CONFLICTS), first(BANK_PASSES)),
        matrix_use=ratio(first(*MATRIX), 100),
        occupancy=ratio(first(OCCUPANCY), 100),
        stalls=_stalls(values),
        other=other,
    )


def lacks_cached_stores(counters: Counters) -> bool:
    return counters.profiler == PROFILER and counters.bytes_written is not None and STORED[0] not in counters.other


@functools.cache
def is_other(name: str) -> bool:
    """Whether it is a counter that has no row of its own."""
    # ncu gives the mean, the least, the most and the sum where one of them is asked for.
    siblings = {re.sub(r"\.(avg|min|max|sum)", kept, name.partition(" ")[0]) for kept in (".sum", ".avg")}
    return KNOWN.isdisjoint(siblings) and not _NO_COUNTER.match(name)


def _stalls(values: dict[str, float]) -> dict[str, float]:
    shares: dict[str, float] = defaultdict(float)
    for reason, cause in CAUSES.items():
        share = ratio(values.get(STALL_CYCLES.format(reason)), values.get(WARP_CYCLES))
        shares[cause] += share or values.get(STALL_PERCENT.format(reason), 0) / 100
    # The reasons are counted in different passes, so their sum may exceed the whole.
    whole = max(1, sum(shares.values()))
    return main_stalls({cause: share / whole for cause, share in shares.items()})
