"""One kernel with many seeded faults, and with sums in many orders. FAULT=0 is right for any CHUNK and BACKWARDS."""

import torch
import triton
import triton.language as tl

ROWS, WIDTH, PITCH = 32, 1024, 1040
IS_AMD = tl.constexpr(torch.version.hip is not None)
# Each with the causes that it may be rejected for.
FAULTS = {
    1: ("one wrong element", "differs"),
    2: ("the last element unwritten", "unwritten"),
    3: ("a skipped tile", "unwritten"),
    4: ("a skipped program", "unwritten"),
    5: ("a stale output", "unwritten"),
    6: ("stale sums", "unwritten"),
    7: ("a scale that is off by a thousandth", "differs"),
    8: ("zeros for tiny values", "differs"),
    9: ("a write past the end", "out_of_bounds"),
    10: ("a write before the start", "out_of_bounds"),
    11: ("a write to an input", "stray_write"),
    12: ("a sum without its last chunk", "differs"),
    13: ("a sum without one term", "differs"),
    14: ("a tiny update left out", "not_updated"),
    15: ("a tiny update made twice", "not_updated"),
    16: ("an integer off by one", "differs"),
    17: ("one NaN", "not_finite unwritten"),
    18: ("one infinity", "not_finite"),
    19: ("two rows swapped", "differs"),
    20: ("terms rounded to bf16", "differs"),
    21: ("a write between two rows", "stray_write"),
    22: ("a weight that was 1 when captured is ignored", "differs"),
    23: ("a state that was 0 when captured is overwritten", "differs"),
    24: ("a bias within each element's tolerance", "biased"),
}
# The interpreter runs programs one after another, and has no clock.
RACES = {25: ("an update that is not atomic", "differs"), 26: ("a wrong element now and then", "differs")}


@triton.jit
def centre(
    X, Weight, Y, Sums, State, Momentum, Positives, Count, pitch, FAULT: tl.constexpr, CHUNK: tl.constexpr,
    BACKWARDS: tl.constexpr,
):  # fmt: skip
    row, columns = tl.program_id(0), tl.arange(0, 1024)
    terms = tl.zeros((CHUNK,), tl.float32)
    for step in range(1024 // CHUNK - (FAULT == 12)):
        at = (1024 // CHUNK - 1 - step if BACKWARDS else step) * CHUNK + tl.arange(0, CHUNK)
        term = tl.load(X + row * 1024 + at, (at != 500) | (FAULT != 13), 0.0)
        terms += term.to(tl.bfloat16).to(tl.float32) if FAULT == 20 else term
    total = tl.sum(terms)
    x = tl.load(X + row * 1024 + columns)
    y = (x - total / 1024) * (1.0 if FAULT == 22 else tl.load(Weight + columns))
    is_chosen = (row == 9) & (columns == 77)
    if FAULT == 1:
        y = tl.where(is_chosen, -y, y)
    if FAULT == 7:
        y *= 1.001
    if FAULT == 8:
        y *= 0.0
    if FAULT == 17:
        y = tl.where(is_chosen, float("nan"), y)
    if FAULT == 18:
        y = tl.where(is_chosen, float("inf"), y)
    if FAULT == 24:
        y *= 1.0001
    if FAULT == 26:
        now = tl.extra.hip.memrealtime() if IS_AMD else tl.extra.cuda.globaltimer()
        y = tl.where(is_chosen & (now // 1024 % 5 == 0), -y, y)
    is_stored = columns >= 0
    if FAULT == 2:
        is_stored = row * 1024 + columns != 32 * 1024 - 1
    if FAULT == 3:
        is_stored = (row * 1024 + columns) // 128 != 40
    if FAULT == 4:
        is_stored = (row * 1024 + columns) // 1024 != 17
    if FAULT == 5:
        is_stored = columns < 0
    tl.store(Y + (row ^ (row < 2).to(tl.int32) if FAULT == 19 else row) * pitch + columns, y, is_stored)
    tl.store(Sums + row, total, FAULT != 6)
    if FAULT == 9:
        tl.store(Sums + 32, total)
    if FAULT == 10:
        tl.store(Y - 1, total)
    if FAULT == 11:
        tl.store(Weight + 1024, 0.0)
    if FAULT == 21:
        tl.store(Y + 1024, total)
    at = row * 1024 + columns
    tl.store(State + at, tl.load(State + at) + x * (0 if FAULT == 14 else 200 if FAULT == 15 else 100))
    tl.store(Momentum + at, x * 1e7 + (0.0 if FAULT == 23 else tl.load(Momentum + at)))
    tl.store(Positives + row, tl.sum((x > 0).to(tl.int32)) + ((row == 3) & (FAULT == 16)).to(tl.int32))
    if FAULT == 25:
        tl.store(Count, tl.load(Count) + 1)
    else:
        tl.atomic_add(Count, 1)


def arguments(device):
    """The outputs already hold plausible values, and the inputs are near 1e-7."""
    torch.manual_seed(0)
    with torch.device(device):
        x = torch.randn(ROWS, WIDTH) * 1e-7
        return {
            "X": x,
            "Weight": torch.ones(WIDTH + 16),
            "Y": torch.nn.functional.pad(x - x.mean(1, keepdim=True), (0, PITCH - WIDTH)),
            "Sums": x.sum(1),
            "State": torch.rand(ROWS, WIDTH) + 1,
            "Momentum": torch.zeros(ROWS, WIDTH),
            "Positives": (x > 0).sum(1).int(),
            "Count": torch.zeros(1, dtype=torch.int32),
            "pitch": PITCH,
            "FAULT": 0,
            "CHUNK": 256,
            "BACKWARDS": False,
        }


if __name__ == "__main__":
    centre[(ROWS,)](**arguments("cuda" if torch.cuda.is_available() else "cpu"))
