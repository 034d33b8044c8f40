"""The output check, with torch functions standing in for candidates."""

import pytest
import torch

from lowtune.capture.store import StorageInfo
from lowtune.device.buffers import Buffers
from lowtune.device.checker import Approximate, Checker, Role, Unverifiable
from lowtune.device.rules import Strictness
from lowtune.lowering.analysis.effects import Effects

SIZE = 4096


class Rig:
    """An input and an output, whose captured bytes already hold the right answer."""

    def __init__(self, baseline, dtype=torch.float32, scale=1.0, reads_output=False, summed_in=()):
        x = (torch.randn(SIZE, generator=torch.Generator().manual_seed(0)) * scale).to(dtype)
        self.inputs = [x.view(torch.uint8), (x + x).view(torch.uint8)]
        self.buffers = Buffers([StorageInfo(size=SIZE * dtype.itemsize, misalignment=0)] * 2, 1, "cpu")
        self.x, self.y = (storage.view(dtype) for storage in self.buffers.storages())
        self.roles = [Role("X", dtype, True, False), Role("Y", dtype, reads_output, True)]
        self.effects = Effects(frozenset("X"), frozenset("Y"), frozenset(summed_in), frozenset(), False)
        self.checker = Checker(self.buffers, self.inputs, self.roles, self.effects, lambda: baseline(self.x, self.y))

    def fault(self, candidate):
        return self.checker.fault(lambda: candidate(self.x, self.y))


def double(x, y):
    y.copy_(x + x)


def one_wrong(x, y):
    double(x, y)
    y[x.abs().argmax()] //= 2


def past_the_end(x, y):
    double(x, y)
    y.as_strided((SIZE + 1,), (1,))[-1] = 0


WRONG = {
    "one element": one_wrong,
    "nothing written": lambda x, y: None,
    "a tile skipped": lambda x, y: double(x[64:], y[64:]),
    "zeros": lambda x, y: y.zero_(),
    "out of bounds": past_the_end,
    "an input changed": lambda x, y: (double(x, y), x[:9].zero_()),
}


@pytest.mark.parametrize("name", WRONG)
@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float32, 1), (torch.float32, 1e-9), (torch.bfloat16, 1e6), (torch.int32, 100)]
)
def test_wrong_candidates_fail_and_leave_no_trace(name, dtype, scale):
    rig = Rig(double, dtype, scale)
    assert rig.fault(WRONG[name])
    assert rig.fault(double) is None


def test_a_sum_in_another_order_passes():
    def sums(order):
        weights = torch.randn(SIZE, 512, generator=torch.Generator().manual_seed(1))[:, order]
        return lambda x, y: y.copy_(sum(column * x for column in weights.T))

    rig = Rig(sums(torch.arange(512)), summed_in=["f32"])
    assert rig.fault(sums(torch.arange(512).flip(0))) is None
    assert rig.checker.tolerances["Y"] < 2e-4


@pytest.mark.parametrize(("dtype", "factor"), [(torch.bfloat16, 0.99), (torch.float32, 1 - 1e-5)])
def test_skipping_an_update_that_is_smaller_than_the_tolerance_fails(dtype, factor):
    rig = Rig(lambda x, y: y.mul_(factor), dtype, reads_output=True, summed_in=["f32"])
    assert rig.fault(lambda x, y: y[256:].mul_(factor))
    assert rig.fault(lambda x, y: y.mul_(factor)) is None


def test_a_bias_within_the_tolerance_of_each_element_fails():
    assert Rig(double, summed_in=["bf16"]).fault(lambda x, y: y.copy_(x * 1.9))


def test_a_few_huge_outputs_excuse_no_error_in_the_others():
    rig = Rig(lambda x, y: (double(x, y), y[:100].fill_(-1e30)))
    assert rig.fault(lambda x, y: (y.copy_(x), y[:100].fill_(-1e30)))


def test_bytes_that_nobody_writes_reject_nobody():
    def first_half(x, y):
        double(x[:2048], y[:2048])

    rig = Rig(first_half)
    assert rig.fault(first_half) is None
    assert rig.fault(double)


def test_an_output_that_is_read_is_restored_before_each_run():
    rig = Rig(lambda x, y: y.add_(x), reads_output=True)
    assert [rig.fault(lambda x, y: y.add_(x)) for _ in range(3)] == [None] * 3


@pytest.mark.parametrize("value", [0.0, float("nan")])
def test_a_blank_baseline_verifies_nothing(value):
    with pytest.raises(Unverifiable, match="zeros or NaN"):
        Rig(lambda x, y: y.fill_(value))


def test_a_finalist_must_repeat_itself_where_the_baseline_does():
    rig = Rig(double)
    jitters = iter([1, 1, 1, 1 + 2e-7, 1])

    def racy():
        rig.y.copy_(2 * rig.x * next(jitters))

    assert rig.checker.fault(racy) is None
    assert "each run" in rig.checker.repeated_fault(racy)


@pytest.mark.parametrize(
    ("dtype", "mask"), [(torch.float32, -1e30), (torch.float32, torch.finfo().min), (torch.float16, -1e4)]
)
@pytest.mark.parametrize("in_place", [False, True])
def test_a_mask_over_most_of_the_output_excuses_no_error_in_the_rest(dtype, mask, in_place):
    rig = Rig(lambda x, y: (double(x, y), y[1024:].fill_(mask)), dtype, reads_output=in_place)
    assert rig.fault(lambda x, y: (y.zero_(), y[1024:].fill_(mask)))


def test_a_written_nan_is_not_taken_for_the_poison():
    rig = Rig(lambda x, y: (double(x[:2048], y[:2048]), y[:8].fill_(float("nan"))))
    stray = rig.fault(lambda x, y: (y.fill_(float("nan")), double(x[8:2048], y[8:2048])))
    skipped = rig.fault(lambda x, y: double(x[8:2048], y[8:2048]))
    assert (stray.finding.cause, skipped.finding.cause) == ("stray_write", "unwritten")


def test_outputs_that_share_a_storage_each_have_their_own_scale():
    rig = Rig(double, torch.bfloat16)
    rig.roles[1] = Role("Large and Small", torch.bfloat16, False, True, (((3072,), (1,), 0), ((1024,), (1,), 3072)))

    def writes(factor):
        return lambda: (double(rig.x, rig.y), rig.y[3072:].mul_(factor))

    checker = Checker(rig.buffers, rig.inputs, rig.roles, rig.effects, writes(1e-3))
    assert checker.fault(writes(0)) and checker.fault(writes(1.001e-3)) is None


def test_an_update_that_is_only_rounding_noise_may_differ():
    rig = Rig(lambda x, y: y.mul_(1 + 2**-23), reads_output=True, summed_in=["f32"])
    assert rig.fault(lambda x, y: y.mul_(1 - 2**-23)) is None


def test_a_stated_error_is_allowed_to_its_candidate_alone_and_no_more():
    rig, stated = Rig(double), 2.0**-11

    def biased(share):
        return lambda: rig.y.copy_(2 * rig.x * (1 + share))

    assert rig.checker.repeated_fault(Approximate(biased(stated), stated)) is None
    assert rig.checker.fault(biased(stated / 16)) and rig.checker.fault(Approximate(biased(1.3 * stated), stated))
    assert rig.checker.fault(Approximate(lambda: (biased(0)(), rig.x.mul_(1 + stated / 2)), stated))
    for rule in (Strictness(exact=True), Strictness(rtol=stated / 16)):
        checker = Checker(rig.buffers, rig.inputs, rig.roles, rig.effects, biased(0), rule)
        assert checker.fault(Approximate(biased(stated / 2), stated))
