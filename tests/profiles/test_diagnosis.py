"""The ranking, on the real code of kernels that are each slow in one known way. Times are scripted or an H100's."""

import functools
import re
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl

from lowtune.launch.arguments import launch_values
from lowtune.lowering.explain.executions import Basis
from lowtune.lowering.knobs import KNOBS
from lowtune.profiles.diagnosis.advice import REMEDIES, Choices
from lowtune.profiles.diagnosis.case import Case
from lowtune.profiles.diagnosis.ranking import diagnose
from lowtune.profiles.records import Counters, Roofline, Work
from lowtune.profiles.roofline import data_sheet_roofline
from lowtune.workers.compiling import activity_job, work_job
from support.compiling import job_of
from support.kernels import launch_of, scale
from support.slow import SLOW
from support.zoo import make_case

# Microseconds on an H100, from benchmarks/diagnosis.py.
MEASURED = {
    "few_programs": 299.0,
    "last_wave": 173.5,
    "small_programs": 158.9,
    "spills": 582.8,
    "occupancy": 756.3,
    "latency": 129.3,
    "scattered": 1110.0,
    "narrow": 69.7,
    "banks": 316.3,
    "divisions": 88.2,
    "powers": 93.3,
    "atomics": 352.2,
    "reductions": 65.9,
    "two_passes": 175.1,
}


def case_of(launch, arch="sm90", has_real_values=False, **settings):
    job, call = job_of(launch, arch, **settings), launch.resolve(settings)
    values = launch_values(call.arguments, call.grid, has_real_values)
    activity = activity_job(replace(job, contents=values.contents))
    return Case(activity, data_sheet_roofline(work_job(job, values), arch))


@functools.cache
def slow(name, is_cured=False, arch="sm90"):
    return case_of(SLOW[name].launch("cpu", is_cured), arch, **SLOW[name].settings(is_cured))


def at(share, case, **more):
    """As if it had run at this share of its limit."""
    return replace(case, time_us=case.floor_us / share, **more)


def causes(case):
    return [each.cause for each in diagnose(case, Choices())]


@pytest.mark.parametrize("name", SLOW)
def test_the_true_cause_ranks_first_with_or_without_a_time(name):
    assert causes(slow(name))[0] == causes(at(0.45, slow(name)))[0] == SLOW[name].cause


@pytest.mark.parametrize("name", ["small_programs", "spills", "scattered", "narrow", "banks", "two_passes"])
def test_a_cured_kernel_is_no_longer_suspected(name):
    assert SLOW[name].cause not in causes(slow(name, is_cured=True))


@pytest.mark.parametrize("name", ["few_programs", "scattered", "divisions", "powers"])
def test_the_true_cause_ranks_first_on_amd(name):

    assert causes(slow(name, arch="gfx942"))[0] == SLOW[name].cause


@pytest.mark.parametrize(
    ("name", "evidence", "line"),
    [
        ("few_programs", "16 programs for 132 SMs", "def scale_in_parts"),
        ("scattered", "store of Y uses 6% of the 32 segments", "tl.store(Y + column"),
        ("narrow", "pitch is not known to be a multiple of 16", "tl.load(X + at)"),
        ("divisions", "% integer arithmetic", "position = at % a"),
        ("powers", "% special functions", "libdevice.pow"),
        ("atomics", "33,554,432 atomic updates of Sums, on addresses that all 32,768 programs share", "atomic_add"),
        ("two_passes", "load 537 MB for 268 MB", "x = tl.load(row + done)"),
    ],
)
def test_a_cause_has_its_evidence_and_its_line(name, evidence, line):
    first = diagnose(slow(name), Choices())[0]
    assert evidence in first.evidence and line in first.source.text


def test_a_slow_kernel_with_no_suspect_is_not_called_memory_bound():
    sound = slow("small_programs", is_cured=True)
    (found,) = diagnose(at(0.25, sound), Choices())
    assert found.cause == "not known" and "--profile" in found.advice
    assert [causes(at(share, sound)) for share in (0.85, 0.97)] == [["near the limit"], ["at the limit"]]
    assert causes(sound) == ["not known"]


def test_a_cause_that_explains_little_of_the_time_does_not_come_first():
    assert causes(at(0.05, slow("two_passes"))) == ["not known", "repeated reads"]


def test_counters_overrule_the_code():
    def counted(name, is_cured=False, **fields):
        counters = Counters(kernel=name, profiler="ncu", **fields)
        return diagnose(at(0.5, slow(name, is_cured), counters=counters), Choices())[0]

    assert counted("banks", bank_conflicts=0).cause != "bank conflicts"
    assert counted("two_passes", bytes_read=2**28).cause == "not known"
    assert "ncu saw 537 MB come from memory" in counted("two_passes", bytes_read=2**29).evidence
    assert counted("scattered", True, bank_conflicts=30_000_000).cause == "bank conflicts"
    assert "stalls, by ncu: sleep 90%" in counted("small_programs", True, stalls={"sleep": 0.9}).evidence


def test_a_launch_shorter_than_its_cost_on_the_host_says_so():
    assert causes(replace(slow("small_programs", is_cured=True), roofline=None, time_us=3))[0] == "bound by the host"


def test_remedies_name_only_knobs_and_values_that_exist():
    for name, aim in (each for remedy in REMEDIES.values() for each in remedy.knobs.items()):
        assert name in KNOBS and aim in (None, "more", "fewer", *KNOBS[name].accepted)


def test_advice_follows_what_the_space_offers():
    def advice(**fields):
        return diagnose(slow("spills"), Choices(current={"num_warps": 2, "WIDTH": 8}, **fields))[0].advice

    warps = {"num_warps": [2, 1, 8, 4]}
    assert re.findall(r"`(.*?)`", advice()) == []
    assert "Tune with `--space num_warps=4,8`" in advice(offered=warps)
    tried = advice(offered=warps, tried={("num_warps", 4)})
    assert "--space" not in tried and "has tried `num_warps`" in tried
    assert "`num_warps` is not searched: it has a data race." in advice(refused={"num_warps": "it has a data race"})
    assert advice(refused={"num_warps": "the kernel has no dot"}) == advice()
    assert "`--space WIDTH=4,2,1`" in advice(nameable=["WIDTH"])
    assert "In the source" in advice() and "In the source" not in advice(is_generated=True)


@pytest.mark.parametrize("settings", [{"tma": "on"}, {"persistent": 1}, {"loop_unroll": 2}])
def test_rewrites_leave_the_counted_traffic_as_it_is(settings):
    stock, rewritten = slow("last_wave").activity, case_of(SLOW["last_wave"].launch("cpu"), **settings).activity
    moved = [{each.access.argument: each.bytes for each in found.traffic} for found in (stock, rewritten)]
    assert moved[0] == moved[1] == {"A": 136 * 128 * 8192 * 2, "B": 136 * 256 * 8192 * 2, "C": 17 * 128 * 2048 * 2}
    assert rewritten.programs == (132 if "persistent" in settings else 136)


def test_neighbours_that_are_loaded_one_by_one_are_narrow_and_not_scattered():
    x = torch.empty(2**22 + 4, dtype=torch.float16)
    found = case_of(launch_of(scale, (2048,), x[1:], x[1:].clone(), 2**22, 2.0, 2048))
    assert "scattered accesses" not in causes(found) and causes(found)[0] == "narrow accesses"


def test_a_few_idle_sms_are_not_blamed_for_a_loop_that_waits():
    launch = SLOW["few_programs"].launch("cpu")
    assert causes(case_of(launch, PART=2**18, num_warps=8)) == ["load latency"]


def test_fused_programs_count_as_one():
    fused = case_of(SLOW["small_programs"].launch("cpu"), program_fusion=8)
    assert (fused.activity.programs, [each.bytes for each in fused.activity.traffic]) == (2**15, [2**26] * 2)
    assert SLOW["small_programs"].cause not in causes(fused)


def test_a_kernel_with_descriptors_is_counted():
    assert all(each.bytes > 0 for each in case_of(make_case("descriptors").launch).activity.traffic)


@pytest.mark.parametrize("name", SLOW)
def test_the_true_cause_explains_the_measured_time(name):
    assert causes(replace(slow(name), time_us=MEASURED[name]))[0] == SLOW[name].cause


def test_spills_that_overflow_the_caches_explain_a_long_time():
    (heavy,) = diagnose(replace(slow("spills"), time_us=MEASURED["spills"]), Choices())
    light = diagnose(replace(slow("narrow"), time_us=MEASURED["narrow"]), Choices())
    assert "more than its L1 cache holds" in heavy.evidence and not any("L1" in each.evidence for each in light)


def test_a_strong_cause_ranks_above_what_is_not_known():
    assert causes(at(0.15, slow("two_passes"))) == ["repeated reads", "not known"]


@triton.jit
def ragged(X, Lengths, Out, most, BOUND: tl.constexpr):
    length, start = tl.load(Lengths + tl.program_id(0)), 0
    if BOUND == "min":
        length = tl.minimum(length, most)
    if BOUND == "window":
        start, length = length, tl.minimum(length + most, 2 * length)
    total = 0.0
    for done in range(start, length, 256):
        if BOUND == "nested":
            for again in range(0, done, 256):
                total += tl.sum(tl.load(X + again + tl.arange(0, 256)))
        total += tl.sum(tl.load(X + tl.program_id(0) * 1024 + done + tl.arange(0, 256)))
    tl.store(Out + tl.program_id(0), total)


def ragged_case(bound, has_real_values, most=768):
    x, lengths = torch.empty(2**22), torch.full((4096,), 512, dtype=torch.int32)
    launch = launch_of(ragged, (4096,), x, lengths, torch.empty(4096), most, bound)
    return case_of(launch, has_real_values=has_real_values)


@pytest.mark.parametrize(
    ("bound", "has_real_values", "most", "iterations", "basis"),
    [
        ("loaded", True, 768, 2, Basis.COUNTED),
        ("min", True, 768, 2, Basis.COUNTED),
        ("min", False, 768, 3, Basis.UPPER_BOUND),
        ("window", False, 768, 3, Basis.UPPER_BOUND),
        ("min", False, 2**31 - 1, 16, Basis.ASSUMED),
        ("loaded", False, 768, 16, Basis.ASSUMED),
        ("nested", False, 768, 256, Basis.ASSUMED),
    ],
)
def test_a_loaded_bound_is_counted_or_bounded_before_it_is_assumed(bound, has_real_values, most, iterations, basis):
    activity = ragged_case(bound, has_real_values, most).activity
    assert (activity.iterations, activity.basis) == (iterations, basis)


def test_a_figure_that_was_not_counted_says_so():
    def evidence(*given):
        return {each.cause: each.evidence for each in diagnose(ragged_case(*given), Choices())}["reductions"]

    assert "assumes 16 iterations" in evidence("loaded", False) and "an upper bound" in evidence("min", False)
    assert "(" not in evidence("loaded", True)


def test_an_assumed_count_makes_no_repeated_reads():
    counted, assumed = (ragged_case("loaded", has_real_values) for has_real_values in (True, False))
    assert "repeated reads" not in causes(replace(assumed, roofline=counted.roofline))


@triton.jit
def bisect(Starts, Out, n):
    low, high = 0, n
    while low < high:
        middle = (low + high) // 2
        if tl.load(Starts + middle) <= tl.program_id(0):
            low = middle + 1
        else:
            high = middle
    tl.store(Out + tl.program_id(0) * 256 + tl.arange(0, 256), low.to(tl.float32))


@pytest.mark.parametrize("has_real_values", [False, True])
def test_a_short_binary_search_is_not_blamed_for_latency(has_real_values):
    launch = launch_of(bisect, (512,), 64 * torch.arange(8, dtype=torch.int32), torch.empty(2**17), 8)
    found = case_of(launch, has_real_values=has_real_values)
    assert "load latency" not in causes(found)
    assert [round(each.count / 512) for each in found.loads] == [3 if has_real_values else 16]


@triton.jit
def polynomial(X, Y, TERMS: tl.constexpr, ROOTS: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(X + at)
    y = x
    for _ in tl.static_range(ROOTS):
        y = tl.math.rsqrt(y)
    for _ in tl.static_range(TERMS):
        y = y * x + 1
    tl.store(Y + at, y)


@pytest.mark.parametrize(("terms", "specials", "cause"), [(128, 4, "float arithmetic"), (0, 32, "special functions")])
def test_special_functions_are_blamed_only_where_their_unit_binds(terms, specials, cause):
    x = torch.empty(2**24)
    first = diagnose(case_of(launch_of(polynomial, (2**14,), x, x.clone(), terms, specials)), Choices())[0]
    assert first.cause == cause and " 0%" not in first.evidence


def test_advice_for_a_last_wave_gives_only_values_that_even_out_the_rounds():
    def flags(case, growth, **offered):
        tiles = [*offered.keys() - {"split_k"}]
        choices = Choices({"ROWS": 128, "COLUMNS": 256}, offered, tiles=tiles, in_grid=tiles, growth=growth)
        return re.findall(r"--space (.*?)`", diagnose(case, choices)[0].advice)

    case = replace(slow("last_wave"), time_us=MEASURED["last_wave"])
    growth = {("ROWS", 64): 2, ("COLUMNS", 128): 2, ("COLUMNS", 64): 4}
    assert flags(case, growth, split_k=[2], ROWS=[64], COLUMNS=[128, 64]) == ["COLUMNS=128,64", "ROWS=64"]
    # The workspace costs most of what this gains: an H100 ran it at 1.01x.
    assert flags(case, growth, split_k=[2]) == []
    assert flags(replace(case, activity=replace(case.activity, largest_tile=1024)), {}, split_k=[2]) == ["split_k=2"]
    # 396 programs fill three rounds, and 272 leave the third almost empty.
    assert flags(case, {("COLUMNS", 128): 396 / 136, ("COLUMNS", 64): 1}, COLUMNS=[128, 64]) == ["COLUMNS=128"]


def test_a_launch_between_its_limit_and_the_sum_of_both_floors_says_so():
    # An MoE layer's second matmul, which took 159.63 us on an H100.
    work = Work(bytes_read=226786548, bytes_written=134217728, operations={"matrix bf16": 51539607552})
    roofline = Roofline(work=work, bandwidth=3.0406e12, compute=803.6e12, ceilings="measured")
    case = replace(slow("small_programs", is_cured=True), roofline=roofline, time_us=159.63)
    (found,) = diagnose(case, Choices())
    assert found.cause == "memory and compute" and re.findall(r"\d+%", found.evidence) == ["74%", "40%"]
    assert causes(replace(case, time_us=200)) == ["not known"]


def test_the_second_launch_of_split_k_counts_only_in_a_short_launch():
    split = case_of(SLOW["last_wave"].launch("cpu"), split_k=2)
    assert "second launch" not in causes(split)
    x, weights = (torch.empty(shape, dtype=torch.float16) for shape in ((16, 16384), (16384, 1024)))
    kernel, out = SLOW["last_wave"].kernel, torch.empty(16, 1024, dtype=torch.float16)
    short = case_of(launch_of(kernel, (1, 16), x, weights, out, 1024, 16384, 16, 64, 128), split_k=16)
    assert causes(at(0.79, short))[0] == "second launch"


def test_an_assumed_count_that_the_measured_time_rules_out_is_not_blamed():
    case = case_of(make_case("paged_attention").launch, program_fusion=4)
    assumed = [
        [each for each in diagnose(one, Choices()) if "not counted" in each.evidence] for one in (case, at(0.9, case))
    ]
    assert assumed[0] and not assumed[1]


@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("sm90", {"persistent": 1}),
        ("sm90", {"persistent": 1, "tma": "on"}),
        ("sm90", {"persistent": 1, "tma": "on", "warp_specialize": "on"}),
        ("gfx942", {"persistent": 1}),
    ],
    ids=str,
)
def test_a_loop_over_tiles_or_groups_of_warps_run_no_more_multiplications_or_casts(arch, settings):
    def totals(**settings):
        case = case_of(launch, arch, num_warps=4, **settings)
        return [case.warps * case.activity.executed[kind] for kind in ("matrix", "conversion")]

    left, right, out = (torch.empty(shape, dtype=torch.float16) for shape in ((8192, 2048), (2048, 4096), (8192, 4096)))
    launch = launch_of(SLOW["last_wave"].kernel, (64, 32), left, right, out, 4096, 2048, 128, 128, 64)
    assert totals(**settings) == pytest.approx(totals(), rel=0.15)
