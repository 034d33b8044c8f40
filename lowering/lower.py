"""Kernel, knobs and target in; binary out."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowtune.lowering import internals
from lowtune.lowering.analysis.effects import Effects, find_effects
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.internals import Specialization
from lowtune.lowering.ir import Module
from lowtune.lowering.knob import AUTO, Knob, KnobValue
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.pipeline import Pipeline
from lowtune.lowering.site import LaunchFacts, Site
from lowtune.lowering.targets import Target


@dataclass(frozen=True)
class Survey:
    """What can be steered in one kernel, what cannot and why, and what the kernel does to memory."""

    offers: dict[str, Sequence[KnobValue]]
    refusals: dict[str, str]
    effects: Effects


def lower(kernel: Specialization, target: Target, knobs: Mapping[str, KnobValue], facts: LaunchFacts) -> Any:
    """Compiles through Triton's own pipeline, and returns its `CompiledKernel`.

    Raises `KnobRefused` where a knob is not safe on this very specialization.
    """
    steered = [(knob, knobs[name]) for name, knob in KNOBS.items() if knobs.get(name, AUTO) != AUTO]

    def plan(ttir: Module) -> Pipeline:
        site = Site(ttir, kernel.signature, kernel.options, target, facts)
        pipeline = Pipeline()
        for knob, value in steered:
            try:
                _offer(knob, site)
            except KnobRefused as refusal:
                raise KnobRefused(f"{knob.name} does not apply: {refusal}") from None
            knob.steer(value, site, pipeline)
        return pipeline

    key = repr(([(knob.name, value) for knob, value in steered], facts, _own_digest()))
    return internals.compile_kernel(kernel, target, plan if steered else None, key)


def survey(kernel: Specialization, target: Target, facts: LaunchFacts) -> Survey:
    site = Site(internals.stock_ttir(kernel, target), kernel.signature, kernel.options, target, facts)
    offers, refusals = {}, {}
    for name, knob in KNOBS.items():
        try:
            offers[name] = _offer(knob, site)
        except KnobRefused as refusal:
            refusals[name] = str(refusal)
    return Survey(offers, refusals, find_effects(site))


def _offer(knob: Knob, site: Site) -> Sequence[KnobValue]:
    if reason := knob.lacking(site.target):
        raise KnobRefused(reason)
    return knob.offer(site)


@functools.cache
def _own_digest() -> str:
    """Keeps a binary that another lowtune version made from being served out of Triton's cache."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
