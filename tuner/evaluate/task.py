"""A capture, ready to be compiled for one target."""

import copy
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

from lowtune.capture import kernels
from lowtune.capture.store import Capture
from lowtune.launch.authored import Provenance, provenance, whole_configs
from lowtune.launch.call import Call
from lowtune.launch.settings import Candidate, Plain, Settings, plain
from lowtune.launch.tiles import claim_of, proof_obstacle
from lowtune.lowering.errors import KnobRefused, LowtuneError
from lowtune.lowering.lower import Survey
from lowtune.lowering.targets import Target
from lowtune.lowering.tiling.proof import Claim
from lowtune.lowering.triton_compat.compiling import Specialization, specialize
from lowtune.lowering.triton_compat.environment import borrowed_environment
from lowtune.lowering.triton_compat.functions import constexpr_names
from lowtune.workers.compiling import Binary, Job, build_job, survey_job, tiles_job
from lowtune.workers.process import Failure, Worker, expect

# The kernel as shipped gets far longer than a candidate does.
BASELINE_SECONDS = 900
# How a refusal begins, here or in a compile worker, if a tile's proof does not hold at this launch.
UNPROVED = "its tile is not proved"


class TuningTask:
    """Candidates are given as `changes` to the settings that the kernel was shipped with.

    It holds a copy of the launch's arguments in host memory. A method that takes changes runs the user's grid,
    heuristics and hooks, which may raise anything.
    """

    def __init__(self, capture: Capture, target: Target, compiler: Worker) -> None:
        self.capture, self.target, self.compiler = capture, target, compiler
        self.manifest = capture.manifest
        self.name = self.manifest.kernel
        self.launch = capture.launch_on_host()
        self._named: frozenset[str] = frozenset()
        self._kernel = kernels.dumps(self.launch.kernel)
        self.author_configs = whole_configs(self.launch, self.manifest.author_configs)
        try:
            self.shipped_call = self.call({})
            options = self._specialize(self.shipped_call).options
        except Exception as error:
            # This runs the user's grid, heuristics and hooks, which may raise anything.
            raise LowtuneError(f"its launch cannot be repeated: {type(error).__name__}: {error}") from error
        # Every value that a change can replace.
        self.current: dict[str, Plain] = {
            name: plain(value)
            for name, value in {**options, **self.shipped_call.arguments}.items()
            if name in options or name in self.constexprs
        }
        self.survey: Survey = expect(compiler.call(survey_job, self.job({}), seconds=BASELINE_SECONDS))

    @property
    def named(self) -> frozenset[str]:
        """The settings that the user vouches for. Any other constexpr needs a proof to leave the author's configs."""
        return self._named

    def naming(self, names: Iterable[str]) -> Self:
        """The same launch, with these as `named`."""
        twin = copy.copy(self)
        twin._named = frozenset(names)
        return twin

    @property
    def constexprs(self) -> list[str]:
        """The kernel's constexprs, and whatever else of its arguments the author's configs set."""
        tuned = {name for config in self.author_configs for name in config}
        return [name for name in self.launch.kernel.arg_names if name in tuned | constexpr_names(self.launch.kernel)]

    def settings(self, changes: Settings) -> dict[str, Plain]:
        return {**self.manifest.shipped, **changes}

    def candidate(self, changes: Settings, varying: frozenset[str] = frozenset()) -> Candidate:
        return Candidate(self.settings(changes), varying)

    def call(self, changes: Settings, varying: frozenset[str] = frozenset()) -> Call:
        return self.launch.resolve(*self.candidate(changes, varying))

    def job(self, changes: Settings, varying: frozenset[str] = frozenset()) -> Job:
        call, origin = self.call(changes, varying), self.provenance(changes)
        specialization = kernels.dumps(replace(self._specialize(call), kernel=None))
        return Job(
            self._kernel,
            specialization,
            self.target,
            call.knobs,
            call.facts,
            self.manifest.environment,
            self.manifest.import_path,
            origin.authors,
            claim=self._claim(changes, origin.proved) if origin.proved else None,
        )

    def provenance(self, changes: Settings, named: Collection[str] | None = None) -> Provenance:
        provable = {*self.launch.kernel.arg_names} - self.named
        return provenance(self.launch, self.author_configs, self.settings(changes), named, provable)

    def is_authors(self, changes: Settings) -> bool:
        """Whether its constexprs need nobody's word and no proof."""
        origin = self.provenance(changes, ())
        return not (origin.refusal or origin.proved)

    def looks_like_a_tile(self, name: str) -> bool:
        value = self.current[name]
        is_open = not (name in self.shipped_call.derived or self.manifest.is_generated)
        return is_open and type(value) is int and value > 1 and not value & (value - 1)

    @cached_property
    def tiles(self) -> dict[str, list[int] | str]:
        """For each constexpr that looks like a tile: which of its half and its double are proved, or why neither is."""
        found: dict[str, list[int] | str] = {}
        claims: dict[str, dict[int, Claim]] = {}
        for name in filter(self.looks_like_a_tile, self.constexprs):
            own = int(self.current[name] or 0)
            is_passed_on = self.capture.usage.is_direct and "the program passes its autotuner's pick by itself"
            found[name] = proof_obstacle(self.launch, name) or is_passed_on or ""
            for value in () if found[name] else (value for value in (own // 2, own * 2) if value > 1):
                try:
                    claim = claim_of(self.launch, self.settings({name: value}), {name: own})
                    claims.setdefault(name, {})[value] = claim
                except Exception as error:
                    # This runs the user's grid and heuristics, which may raise anything.
                    found[name] = str(error) if isinstance(error, KnobRefused) else "the grid fails with another value"
        outcome = self.compiler.call(tiles_job, self.job({}), claims, seconds=BASELINE_SECONDS) if claims else {}
        return found | (dict.fromkeys(claims, outcome.message) if isinstance(outcome, Failure) else outcome)

    @cached_property
    def baseline(self) -> Binary:
        """The kernel as shipped."""
        return expect(self.compiler.call(build_job, self.job({}), seconds=BASELINE_SECONDS))

    def _claim(self, changes: Settings, authors: Mapping[str, int]) -> Claim:
        try:
            return claim_of(self.launch, self.settings(changes), authors)
        except KnobRefused as refusal:
            raise KnobRefused(f"{UNPROVED}: {refusal}") from None

    def _specialize(self, call: Call) -> Specialization:
        with borrowed_environment(self.manifest.environment):
            return specialize(call.kernel, self.target, *call.spread)
