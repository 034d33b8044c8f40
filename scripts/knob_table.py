"""Writes the table of knobs in docs/knobs.md from the knobs' own code. With --check, fails if it is out of date."""

import inspect
import re
import sys
from pathlib import Path

from lowtune.lowering.knob import Knob, ScopedKnob
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.targets import TARGETS

PAGE = Path(__file__).parent.parent / "docs" / "knobs.md"
TABLE = re.compile(r"^\| Knob \|.*\n(\|.*\n)*", re.MULTILINE)


def gpus(knob: Knob) -> str:
    having = [arch for arch, target in TARGETS.items() if not knob.lacking(target)]
    groups = {"all": list(TARGETS)}
    for vendor in ("NVIDIA", "AMD"):
        groups[vendor] = [arch for arch, target in TARGETS.items() if target.vendor == vendor.lower()]
    return next((name for name, arches in groups.items() if arches == having), ", ".join(having))


def row(knob: Knob) -> str:
    per = knob.per if isinstance(knob, ScopedKnob) else ""
    description = " ".join((inspect.getdoc(knob) or "").split())
    return f"| `{knob.name}` | {knob.choices.removeprefix('auto, ')} | {gpus(knob)} | {per} | {description} |\n"


if __name__ == "__main__":
    table = "| Knob | Values | GPUs | Also per | What it steers |\n|---|---|---|---|---|\n"
    table += "".join(map(row, KNOBS.values()))
    old = PAGE.read_text(encoding="utf-8")
    new = TABLE.sub(lambda _: table, old, count=1)
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(new, encoding="utf-8")
    elif new != old:
        sys.exit("docs/knobs.md is out of date; run scripts/knob_table.py")
