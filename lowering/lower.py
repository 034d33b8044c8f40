"""Kernel, knobs and target in; binary out."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowtune.lowering.analysis.assumptions import assumptions
from lowtune.lowering.analysis.dataflow import numbered_loops
from lowtune.lowering.analysis.effects import Effects, find_effects
from lowtune.lowering.analysis.threads import thread_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.knob import AUTO, Choice, Knob, KnobValue, ScopedKnob
from lowtune.lowering.knobs.registry import all_knobs, custom_digests, find_knob
from lowtune.lowering.pipeline import TTIR_PHASES, Phase, Pipeline
from lowtune.lowering.site import LaunchFacts, Site
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.compiling import Specialization, compile_kernel, stock_ttir
from lowtune.lowering.triton_compat.fitting import Fit


@dataclass(frozen=True)
class Survey:
    """What can be steered in one kernel, what cannot and why, and what the kernel does to memory."""

    offers: dict[str, Sequence[KnobValue]]
    refusals: dict[str, str]
    effects: Effects
    # The source line of each `for` loop, by its number.
    loops: dict[str, int | None] = field(default_factory=dict)
    # One for each `tl.assume` that is false for this launch.
    warnings: list[str] = field(default_factory=list)
    # The offered knobs whose gain may be lost with longer tables of sequences or experts.
    follow_tables: frozenset[str] = frozenset()


class NotCached(Exception):
    """The knobs' binary is not in Triton's cache."""


def lower(
    kernel: Specialization,
    target: Target,
    knobs: Mapping[str, KnobValue],
    facts: LaunchFacts,
    only_cached: bool = False,
    must_fit: Fit = Fit.ANYTHING,
) -> Any:
    """Compiles through Triton's own pipeline, and returns its `CompiledKernel`.

    Raises `KnobRefused` where a knob is not safe on this very specialization. With `only_cached`, raises `NotCached`
    before any knob's rewrite runs. Raises `TooLarge` as soon as its tiles are known to overflow what they `must_fit`.
    """
    steered = {name: value for name, value in sorted(knobs.items()) if value != AUTO and find_knob(name)}

    def rewrite(module: Module) -> Pipeline:
        if only_cached:
            raise NotCached
        pipeline, site = Pipeline(), Site(module, kernel, target, facts)
        chosen = [knob for knob in all_knobs().values() if any(name.partition(".")[0] == knob.name for name in steered)]
        hazard = thread_hazard(site) if any(knob.moves_elements for knob in chosen) else None
        # Once a rewrite lets LLVM see that one is false, LLVM deletes the code around it.
        for op in (op for op, holds in assumptions(site).items() if holds is False):
            pipeline.add(Phase.ACCESSES, functools.partial(lambda op, _: op.erase(), op))
        for phase in TTIR_PHASES:
            for knob in (knob for knob in chosen if knob.phase is phase):
                steer(knob, steered, site.at(module), pipeline, hazard)
            pipeline.run(module, phase)
        return pipeline

    key = repr((steered, facts, target, lowering_digest(), custom_digests(steered)))
    return compile_kernel(kernel, target, rewrite if steered else None, key, must_fit)


def site_of(compiled: Any, kernel: Specialization, target: Target, facts: LaunchFacts) -> Site:
    """The site with the TTIR that this binary was made from, knobs' edits included."""
    return Site(Module(compiled.asm["ttir"]), kernel, target, facts)


def survey(kernel: Specialization, target: Target, facts: LaunchFacts) -> Survey:
    site = Site(stock_ttir(kernel, target), kernel, target, facts)
    offers, refusals, hazard = {}, {}, thread_hazard(site)
    for name, knob in all_knobs().items():
        try:
            offers[name] = _offer(knob, site, hazard)
        except KnobRefused as refusal:
            refusals[name] = str(refusal)
            continue
        if isinstance(knob, ScopedKnob):
            for scope in knob.scopes(site):
                try:
                    offers[f"{name}.{scope}"] = knob.offer_for(scope, site)
                except KnobRefused as refusal:
                    refusals[f"{name}.{scope}"] = str(refusal)
    loops = {number: site.module.source_line(loop) for number, loop in numbered_loops(site.module).items()}
    false = [site.module.source_line(op) for op, holds in assumptions(site).items() if holds is False]
    advice = "is false for this launch, so knobs leave it out; correct it in the source"
    warnings = [f"the tl.assume at line {n} {advice}" for n in false]
    following = frozenset(name for name, knob in all_knobs().items() if name in offers and knob.follows_tables(site))
    return Survey(offers, refusals, find_effects(site), loops, warnings, following)


def steer(knob: Knob, knobs: Mapping[str, KnobValue], site: Site, pipeline: Pipeline, hazard: str | None) -> None:
    """With those of `knobs` that are its own. `hazard` is the kernel's `thread_hazard`."""
    name, wide = knob.name, knobs.get(knob.name, AUTO)
    scoped = {setting: value for setting, value in knobs.items() if setting.startswith(f"{name}.")}
    try:
        _offer(knob, site, hazard)
        for reason in filter(None, (knob.lacking_value(value, site.target) for value in (wide, *scoped.values()))):
            raise KnobRefused(reason)
        if not isinstance(knob, ScopedKnob):
            knob.steer(wide, site, pipeline)
            return
        values = {}
        for name, value in scoped.items():
            scope = _scope(knob, name.partition(".")[2], site)
            knob.offer_for(scope, site)
            values[scope] = value
        name = knob.name
        knob.steer_each(Choice(wide, values), site, pipeline)
    except KnobRefused as refusal:
        raise KnobRefused(f"{name} does not apply: {refusal}") from None


def _scope(knob: ScopedKnob, written: str, site: Site) -> str:
    scopes = knob.scopes(site)
    alike = [written] if written in scopes else [scope for scope in scopes if scope.lower() == written.lower()]
    if len(alike) != 1:
        raise KnobRefused(f"{knob.name} bears on no {knob.per} {written}; choose from {', '.join(scopes)}")
    return alike[0]


def _offer(knob: Knob, site: Site, hazard: str | None) -> Sequence[KnobValue]:
    if reason := knob.lacking(site.target) or knob.unsupported():
        raise KnobRefused(reason)
    values = knob.offer(site)
    if knob.reshapes_tiles:
        hazard = hazard or thread_hazard(site, is_reshaped=True)
    if knob.moves_elements and hazard:
        raise KnobRefused(hazard)
    return values


@functools.cache
def lowering_digest() -> str:
    """Keeps a binary that another lowtune version made from being served out of Triton's cache."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
