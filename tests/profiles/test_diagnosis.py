"""The ranking, on the real code of kernels that are each slow in one known way. Any time here is scripted."""

import functools
import re
from dataclasses import replace

import pytest
import torch

from lowtune.launch.arguments import launch_values
from lowtune.lowering.knobs import KNOBS
from lowtune.profiles.diagnosis.advice import REMEDIES, Choices
from lowtune.profiles.diagnosis.case import Case
from lowtune.profiles.diagnosis.ranking import diagnose
from lowtune.profiles.records import Counters
from lowtune.profiles.roofline import data_sheet_roofline
from lowtune.workers.compiling import activity_job, work_job
from support.compiling import job_of
from support.kernels import launch_of, scale
from support.slow import SLOW
from support.zoo import make_case


def case_of(launch, arch="sm90", **settings):
    job, call = job_of(launch, arch, **settings), launch.resolve(settings)
    work = work_job(job, launch_values(call.arguments, call.grid, has_real_values=False))
    return Case(activity_job(job), data_sheet_roofline(work, arch))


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
