"""What compile workers do. They import no torch and touch no GPU."""

import contextlib
import functools
import math
import pickle
import signal
import sys
import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lowtune.lowering.admission import Options, Risks, refusal, risks_of
from lowtune.lowering.errors import KnobRefused, TooLarge
from lowtune.lowering.explain.explanation import Explanation, explain
from lowtune.lowering.knob import KnobValue
from lowtune.lowering.launch_plan import Grid, LaunchPlan, Parts
from lowtune.lowering.lower import Survey, lower, site_of, survey
from lowtune.lowering.resources import Resources, assembly, find_resources
from lowtune.lowering.site import LaunchFacts, Site
from lowtune.lowering.targets import Target
from lowtune.lowering.tiling.proof import Claim, obstacle, prove, stock_site
from lowtune.lowering.triton_compat.compiling import Specialization, cache_folder, stock_ttir, with_local_libraries
from lowtune.lowering.triton_compat.environment import adopt_environment, hash_compiler
from lowtune.lowering.triton_compat.fitting import Fit
from lowtune.profiles.estimate import estimated_cost, loop_iterations

# Few jobs need these, and they would slow every worker's start.
if TYPE_CHECKING:
    from lowtune.lowering.evaluation.launch_values import Contents, LaunchValues
    from lowtune.lowering.explain.activity import Activity
    from lowtune.profiles.records import Work
    from lowtune.workers.anatomy import Examined


# About as long as a launch takes to open on the GPU.
FILL_SECONDS = 1.5
# More elements than this for a thread spill, and take long to compile.
THREAD_ELEMENTS = 128


@dataclass(frozen=True)
class Job:
    # Pickled apart, so that a worker rebuilds the kernel only once.
    kernel: bytes
    specialization: bytes
    target: Target
    knobs: dict[str, KnobValue]
    facts: LaunchFacts
    environment: dict[str, str]
    import_path: list[str]
    # The options of the author's configs that have its constexprs.
    authors: tuple[Options, ...] = ()
    must_fit: Fit = Fit.ANYTHING
    # What must be proved before its tiles may run.
    claim: Claim | None = None
    # Only for a diagnosis, which counts loops by them. No binary depends on them.
    contents: "Contents" = field(default_factory=dict)

    def load(self) -> Specialization:
        adopt_environment(self.environment)
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        specialization: Specialization = pickle.loads(self.specialization)
        options = with_local_libraries(specialization.options)
        return replace(specialization, kernel=_load_kernel(self.kernel), options=options)


@dataclass(frozen=True)
class Binary:
    resources: Resources
    cost: float
    risks: Risks
    # Why it may not stand in for the author's configs.
    refusal: str | None
    # Its place in the cache.
    folder: str = ""


def warm_up() -> None:
    hash_compiler()


def survey_job(job: Job) -> Survey:
    return survey(job.load(), job.target, job.facts)


def tiles_job(job: Job, claims: dict[str, dict[int, Claim]]) -> dict[str, list[int] | str]:
    """For each constexpr, those of its other values that are proved, or why none is. `job` is the baseline's."""
    kernel, found = job.load(), dict[str, list[int] | str]()
    authors = stock_site(kernel, job.target, job.facts, {})
    if reason := obstacle(authors):
        return dict.fromkeys(claims, reason)
    for name, by_value in claims.items():
        proved, reason = [], "the kernel does not compile with half or double its value"
        for value, claim in by_value.items():
            try:
                other = stock_site(kernel, job.target, job.facts, {name: value})
            except Exception:
                # Triton's failures share no base class.
                continue
            try:
                conditions = prove(authors, other)
            except KnobRefused as refused:
                reason = str(refused)
                break
            reason = claim.refusal(conditions) or ""
            proved += [] if reason else [value]
        found[name] = proved or reason
    return found


def compile_job(job: Job) -> Binary:
    _prove_tiles(job)
    compiled, site = _lowered(job)
    resources = find_resources(compiled, job.target)
    if parts := LaunchPlan(*getattr(compiled.metadata, "lowtune_plan", ())).parts:
        # The binary's own IR no longer shows how long the loop is.
        cost = estimated_cost(resources, site.at(stock_ttir(site.kernel, job.target)), Parts(*parts).number)
    else:
        cost = estimated_cost(resources, site)
    return Binary(resources, cost, *_judged(compiled, site, job))


def build_job(job: Job) -> Binary:
    """For a binary that will be timed. It gets no estimate, since disassembling takes longer than compiling."""
    _prove_tiles(job)
    compiled, site = _lowered(job)
    resources = find_resources(compiled, job.target, with_instructions=False)
    return Binary(resources, math.nan, *_judged(compiled, site, job), cache_folder(compiled))


def build_and_linger(job: Job, seconds: int) -> Binary:
    """The worker ends by itself if it gets no further job for this long."""
    signal.alarm(0)
    try:
        return build_job(job)
    finally:
        signal.alarm(seconds)


def fill_cache(jobs: list[Job]) -> None:
    """Begins no job after `FILL_SECONDS`."""
    until = time.monotonic() + FILL_SECONDS
    for job in jobs:
        # Whatever fails here fails again in its trial, which reports it.
        with contextlib.suppress(Exception):
            _prove_tiles(job := replace(job, must_fit=Fit.REGISTERS_TOO))
            _lowered(job)
        if time.monotonic() > until:
            return


def features_job(job: Job, with_instructions: bool) -> tuple[Resources, float]:
    """What the estimate reads, for a recording."""
    compiled, site = _lowered(job)
    return find_resources(compiled, job.target, with_instructions), loop_iterations(site)


def explain_job(job: Job) -> Explanation:
    compiled, site = _lowered(job)
    return explain(compiled, site, job.knobs)


def activity_job(job: Job) -> "Activity":
    from lowtune.lowering.explain.activity import activity_of

    compiled, site = _lowered(job)
    return activity_of(compiled, site, explain(compiled, site, job.knobs), job.contents)


def launches_job(job: Job, grid: Grid) -> int:
    """How many launches the binary makes for one of the kernel's."""
    from lowtune.lowering.explain.executions import launched

    return len(launched(_lowered(job)[0], grid))


def anatomy_job(job: Job, with_findings: bool = True) -> "Examined":
    """`with_findings=False` keeps out of Triton's layout algebra: for a second try, should that crash the worker."""
    from lowtune.workers.anatomy import anatomy_of

    return anatomy_of(job.load(), *_lowered(job), job.knobs, job.contents, with_findings)


def work_job(job: Job, values: "LaunchValues") -> "Work":
    """The least that the launch has to do, whatever its knobs. `values` come from `launch_values`."""
    from lowtune.lowering.evaluation.work import count_work
    from lowtune.profiles.records import Work

    kernel = job.load()
    site = Site(stock_ttir(kernel, job.target), kernel, job.target, job.facts)
    try:
        return Work(**vars(count_work(site, values)))
    except Exception:
        # IR of a form that the count does not know. Nothing is a lower bound too.
        return Work(bytes_read=0, bytes_written=0, is_complete=False)


def emit_job(job: Job, stage: str) -> str:
    compiled = lower(job.load(), job.target, job.knobs, job.facts)
    return assembly(compiled, job.target) if stage == "asm" else str(compiled.asm[stage])


def _prove_tiles(job: Job) -> None:
    if (claim := job.claim) is None:
        return
    kernel = job.load()
    sites = [stock_site(kernel, job.target, job.facts, values) for values in (claim.authors, {})]
    try:
        reason = claim.refusal(prove(*sites))
    except KnobRefused as refused:
        reason = str(refused)
    if reason:
        raise KnobRefused(f"its tile is not proved: {reason}")
    old, new = (max(math.prod(op.shape) for op in site.module.kernel.walk()) for site in sites)
    if job.must_fit and new > max(old, THREAD_ELEMENTS * kernel.options["num_warps"] * job.target.warp_size):
        raise TooLarge(f"its tile gives each thread over {THREAD_ELEMENTS} elements")


def _judged(compiled: Any, site: Site, job: Job) -> tuple[Risks, str | None]:
    return risks_of(compiled, site), refusal(
        compiled, site, job.knobs, job.authors, job.claim.authors if job.claim else None
    )


def _lowered(job: Job) -> tuple[Any, Site]:
    kernel = job.load()
    compiled = lower(kernel, job.target, job.knobs, job.facts, must_fit=job.must_fit)
    return compiled, site_of(compiled, kernel, job.target, job.facts)


@functools.lru_cache(maxsize=2)
def _load_kernel(pickled: bytes) -> Any:
    return pickle.loads(pickled)
