"""Runs with made-up figures, for the report's tests."""

from lowtune.profiles.anatomy import Anatomy, BankPicture, LayoutPicture, Listing, Note
from lowtune.profiles.records import Counters, Diagnosed, Roofline, SourceLine, Telemetry, Work
from lowtune.profiles.runs import Edit, Edited, LaunchResult, Rejection, Run, Side, Trial, Worth

MARKUP = '</script><img src="x"><b>&amp;<!--'
TIMES = {"baseline_us": 100, "best_us": 90, "speedup": 1.111, "interval": (1.1, 1.12)}
UNTIMED = dict.fromkeys(("baseline_us", "best_us", "speedup", "interval", "gpu"))


def run_of(*launches, **fields):
    return Run(**{"triton": "3.6.0", "source": "train.py", "launches": list(launches), **fields})


def gain(**fields):
    usual = {
        "kernel": "scale",
        "arguments": {"X": "float32[99] strides [1]"},
        "target": "sm90",
        "gpu": "H100",
        "evidence": "measured",
        "verdict": "gain",
        "baseline_us": 100,
        "best_us": 80,
        "speedup": 1.25,
        "interval": (1.2, 1.3),
        "changes": {"loop_stages": 3},
        "shipped": {"loop_stages": "auto"},
    }
    return LaunchResult(**usual | fields)


def estimate(**fields):
    return gain(**{**UNTIMED, "evidence": "estimated", "verdict": "shortlist", "score": 0.8, **fields})


def roofline(floor_us, ceilings="measured", is_complete=True):
    work = Work(
        bytes_read=round(floor_us * 1e6), bytes_written=0, operations={"vector fp32": 1e6}, is_complete=is_complete
    )
    return Roofline(work=work, bandwidth=1e12, compute=1e13, ceilings=ceilings)


def trials(count):
    """After the baseline, loop_stages=3 gains a fifth, and num_warps hardly matters."""
    found = [Trial(number=0, seconds=0, changes={}, status="ok", cost=1)]
    for number in range(1, count):
        changes = {"num_warps": 2 ** (number % 5), **({"loop_stages": 3} if number % 2 else {})}
        cost = (0.8 if number % 2 else 1) * (1 + number % 5 / 500)
        found.append(Trial(number=number, seconds=number / 10, changes=changes, status="ok", cost=cost, registers=32))
    return found


def side(text, width):
    lanes = [[column // width for column in range(16)]] * 4
    anatomy = Anatomy(
        facts={"Registers": 8 * width, text: text},
        notes=[Note(file=text, line=2, text=f"{text} {width}"), Note(file="library.py", line=9, text=text)],
        ttgir=f"%0 = {text} {width}",
        assembly=f"\tld.v{width} %r1; // {text}",
        layouts=[LayoutPicture(title=text, shape=[4, 16], layout=text, warps=[[0] * 16] * 4, lanes=lanes)],
        banks=[BankPicture(title=text, shape=[4, 16], layout=text, banks=lanes, ways=width)],
        listings=[Listing(file=text, first_line=1, text=f"def kernel():\n    pass  # {text}\n")],
    )
    counters = Counters(kernel=text, profiler=text, bytes_read=1000 * width, stalls={text: 0.5})
    return Side(anatomy=anatomy, counters=counters, joules=0.01 / width)


def complete(text):
    """A run with every part of the report, and `text` wherever there is text."""
    history = [
        Trial(number=0, seconds=0, changes={}, status="ok", cost=1, time=1),
        Trial(number=1, seconds=1, changes={text: text}, status="ok", cost=0.5, time=1.1),
        Trial(number=2, seconds=2, changes={"num_warps": 2}, status="wrong", message=text),
        *(Trial(number=n, seconds=n, changes={"BLOCK": n}, status="ok", cost=n / 9, time=1) for n in (9, 10, 11)),
    ]
    launch = gain(
        kernel=text,
        gpu=text,
        arguments={text: f"{text} strides [1]"},
        objective="energy",
        energy_gain=2,
        energy_interval=(1.9, 2.1),
        changes={text: text},
        shipped={text: text},
        worth=[Worth(setting=text, value=text, shipped=text, factor=2, interval=(1.9, 2.1))],
        stock=side(text, 2),
        tuned=side(text, 4),
        roofline=roofline(60),
        telemetry=Telemetry(clock_mhz=1500, throttling=[text]),
        edits=[Edit(setting=text, file=text, line=2, before=text, after=text)],
        edited=Edited(**TIMES, left_out={text: text}, conditions=[text]),
        diagnosis=[Diagnosed(cause=text, evidence=text, source=SourceLine(file=text, line=2, text=text), advice=text)],
        glossary={text: text},
        rejections=[Rejection(cause=text, count=1, worst_error=2, argument=text, trial=2, message=text)],
        tolerance={text: 0.01},
        range={text: text},
        fixed={text: text},
        warnings=[text],
        notices=[text],
        preset=text,
        history=history,
    )
    return run_of(launch, source=text, triton=text, next_command=text)
