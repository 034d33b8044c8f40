"""One capture on the GPU: its baseline, and the candidates that are checked and timed against it."""

import functools
import inspect
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import triton

from lowtune.capture.limits import mebibytes
from lowtune.capture.store import Capture
from lowtune.device.buffers import Buffers
from lowtune.device.checker import Approximate, Checker, Run, find_roles
from lowtune.device.faults import Fault
from lowtune.device.instruments import Instruments
from lowtune.device.other_values import SETS, OtherValues, is_varied
from lowtune.device.rules import ReferenceFile, Strictness
from lowtune.launch.arguments import tensors
from lowtune.launch.call import Launch, Variant
from lowtune.launch.settings import Candidate
from lowtune.lowering.analysis.effects import Effects
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.targets import Target
from lowtune.profiles.ceilings import measured_roofline
from lowtune.profiles.comparison import time_shares
from lowtune.profiles.records import Roofline, Telemetry, Work
from lowtune.profiles.timing import (
    CACHE_MULTIPLE,
    MAX_LAUNCHES,
    REPLAY_US,
    Replay,
    Stopwatch,
    find_neighbours,
    last_level_cache_bytes,
    require_sound_graphs,
)

# Of free memory, for the copies that launches rotate through.
MEMORY_SHARE = 0.4
SCREENING_ROUNDS = 4
# A candidate this much slower than the best so far, in one replay, is not timed further.
HOPELESS = 1.1
# A finalist is run and checked again for this long.
REPEAT_SECONDS = 0.15
# For the comparison's chunks and the cache's evictor.
WORKSPACE_BYTES = 2**30


class Screened(NamedTuple):
    """Shares of the baseline's."""

    cost: float
    # Where the cost is energy.
    time: float | None = None


class Bench:
    def __init__(
        self,
        capture: Capture,
        target: Target,
        effects: Effects,
        strictness: Strictness | None = None,
        reference: ReferenceFile | None = None,
    ) -> None:
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
        self._capture, self._target, self._effects = capture, target, effects
        self._shipped, self._strictness = Candidate(capture.manifest.shipped), strictness
        self._reference = reference.function_for(capture.manifest.kernel) if reference else None
        _check_memory(capture, effects)
        self._inputs = [content.cuda() for content in capture.read_storages()]
        self._buffers = Buffers(capture.manifest.storages, 1, "cuda")
        self._launch = capture.launch_on(self._buffers.storages())
        self._roles = find_roles(self._launch, self._buffers.storages(), effects)
        self._stock = self._variant(self._shipped)
        self.checker = self._checker(self._inputs, self._launch, None)
        if target.vendor == "amd":
            # HIP's graphs are reported to corrupt results in some processes.
            require_sound_graphs(self._runner(self._stock, self._shipped, self._launch), self.checker.fault)
        self._rotation, self._launches = self._buffers, [self._launch]
        self._stopwatch, self.instruments = Stopwatch(self._restore), Instruments(self._restore)
        self._best_share = 1.0
        self._rotate(self._stopwatch.alternate([self._replay(self._stock, self._shipped)], 1)[0][0])
        self._baseline = self._replay(self._stock, self._shipped)
        (times,) = self._stopwatch.alternate([self._baseline], SCREENING_ROUNDS)
        self.baseline_us, self._least_us = statistics.median(times), min(times)

    def check(self, candidate: Candidate) -> Fault | None:
        """What is wrong with a candidate."""
        return self._fault(self._variant(candidate), candidate)

    def screen(self, candidate: Candidate, is_for_energy: bool = False) -> Fault | Screened:
        variant = self._variant(candidate)
        if fault := self._fault(variant, candidate):
            return fault
        replay = self._replay(variant, candidate)
        if is_for_energy:
            return Screened(self.instruments.energy_share(self._baseline, replay), self._time_share(replay))
        return Screened(self._time_share(replay))

    def recheck(self, candidate: Candidate) -> Fault | None:
        """A finalist's harder check: repeated, and on other values too."""
        runner = functools.partial(self._runner, self._variant(candidate), candidate)
        return self.checker.repeated_fault(runner(self._launch), REPEAT_SECONDS) or self._other_values.fault(runner)

    def neighbours(self) -> str | None:
        return find_neighbours(self._stopwatch)

    def times(self, candidates: Sequence[Candidate], seconds: float, min_rounds: int) -> list[list[float]]:
        """Fresh times for each candidate, taken in alternation."""
        replays = self._replays(candidates)
        round_seconds = len(replays) * len(self._launches) * self.baseline_us / 1e6
        rounds = min(10 * min_rounds, max(min_rounds, int(seconds / round_seconds)))
        # The first rounds bring clocks and power to their steady state.
        warm_up = rounds // 4
        with self.instruments.watching():
            return [times[warm_up:] for times in self._stopwatch.alternate(replays, warm_up + rounds)]

    def joules(self, candidates: Sequence[Candidate], seconds: float, rounds: int) -> list[list[float]]:
        """Fresh readings for a launch of each candidate, taken in alternation."""
        replays = self._replays(candidates)
        with self.instruments.watching():
            return self.instruments.joules(replays, rounds, seconds)

    def telemetry(self) -> Telemetry | None:
        """During the latest comparison, or else under the baseline."""
        if self.instruments.telemetry is None:
            with self.instruments.watching():
                self._stopwatch.alternate([self._baseline], SCREENING_ROUNDS)
        return self.instruments.telemetry

    def roofline(self, work: Work) -> Roofline | None:
        try:
            return measured_roofline(work)
        except torch.OutOfMemoryError:
            return None
        finally:
            torch.cuda.empty_cache()

    @functools.cached_property
    def _other_values(self) -> OtherValues:
        torch.cuda.empty_cache()
        # Each set holds its inputs, and for an output its result and its scales.
        may_keep = 4 * len(SETS) * self._capture.size < MEMORY_SHARE * torch.cuda.mem_get_info()[0]
        launch = self._launch, self._shipped.settings, self._buffers.storages(), self._inputs, self._roles
        return OtherValues(*launch, self._effects, self._checker, self.checker, may_keep)

    def _checker(self, inputs: Sequence[torch.Tensor], launch: Launch, drawn: Sequence[int] | None) -> Checker:
        baseline = self._runner(self._stock, self._shipped, launch)
        reference = functools.partial(self._prepare_reference, launch) if self._reference else None
        return Checker(self._buffers, inputs, self._roles, self._effects, baseline, self._strictness, reference, drawn)

    def _prepare_reference(self, launch: Launch) -> Run:
        assert self._reference is not None
        arguments = launch.resolve(*self._shipped).arguments
        return functools.partial(run_reference, self._reference, arguments, self._effects.written)

    def _fault(self, variant: Variant, candidate: Candidate) -> Fault | None:
        fault = self.checker.fault(self._runner(variant, candidate, self._launch))
        # A write beyond the guard bands may have hit the expected values, and would fail every later candidate.
        stock = self._runner(self._stock, self._shipped, self._launch)
        if fault and not self.checker.baseline_fault and self.checker.fault(stock):
            raise LowtuneError(f"{fault}; after it, the kernel as shipped failed the check too")
        return fault

    def _time_share(self, replay: Replay) -> float:
        ratios = self._ratios([self._baseline, replay], 1)
        if ratios[0] < HOPELESS * self._best_share:
            ratios += self._ratios([self._baseline, replay], SCREENING_ROUNDS - 1)
        self._best_share = min(self._best_share, share := statistics.median(ratios))
        return share

    def _variant(self, candidate: Candidate) -> Variant:
        call = self._launch.resolve(*candidate)
        variant = Variant(call, self._target)
        variant.load(call)
        return variant

    def _runner(self, variant: Variant, candidate: Candidate, launch: Launch) -> Run:
        def run() -> object:
            return variant.run(launch.resolve(*candidate))

        is_approximate = candidate.settings.get("fast_math") == "on"
        return Approximate(run, self._effects.approximation_error) if is_approximate else run

    def _replay(self, variant: Variant, candidate: Candidate) -> Replay:
        return Replay([self._runner(variant, candidate, launch) for launch in self._launches])

    def _replays(self, candidates: Sequence[Candidate]) -> list[Replay]:
        """All are loaded first, so that a failure to load is not taken for a graph's."""
        variants = [*map(self._variant, candidates)]
        return [*map(self._replay, variants, candidates)]

    def _ratios(self, replays: list[Replay], rounds: int) -> list[float]:
        baseline, candidate = self._stopwatch.alternate(replays, rounds)
        self._least_us = min(self._least_us, *baseline)
        return time_shares(baseline, candidate, self._least_us)

    def _rotate(self, launch_us: float) -> None:
        """Makes enough copies that no launch finds its data in the cache, or changed by an earlier one."""
        footprint = sum(content.numel() for content in self._inputs)
        count = min(MAX_LAUNCHES, math.ceil(REPLAY_US / launch_us))
        viewed = sum(tensor.numel() * tensor.element_size() for tensor in tensors(self._launch.keywords).values())
        past_cache = min(
            MAX_LAUNCHES, math.ceil(CACHE_MULTIPLE * last_level_cache_bytes() / min(footprint, viewed or 1))
        )
        rereads = any(role.is_read and role.is_written for role in self._roles)
        torch.cuda.empty_cache()
        affordable = int(MEMORY_SHARE * torch.cuda.mem_get_info()[0] / footprint)
        copies = min(affordable, max(past_cache, count if rereads else 1))
        if copies > 1:
            self._rotation = Buffers(self._capture.manifest.storages, copies, "cuda", guard=0)
        for number, content in enumerate(self._inputs):
            self._rotation.fill(number, content)
        launches = [self._capture.launch_on(self._rotation.storages(copy)) for copy in range(self._rotation.copies)]
        self._launches = launches if rereads else launches * math.ceil(count / len(launches))

    def _restore(self) -> None:
        for number, role in enumerate(self._roles):
            if role.is_read and role.is_written:
                self._rotation.fill(number, self._inputs[number])


def _check_memory(capture: Capture, effects: Effects) -> None:
    """Each storage is held as captured, as a working copy and with other values. An output also has four results."""
    # Nothing is read from these, so they take no memory.
    storages = capture.read_storages()
    roles = find_roles(capture.launch_on(storages), storages, effects)
    needed = WORKSPACE_BYTES + sum(
        content.numel() * (2 + is_varied(role, content.numel()) + 4 * role.is_written)
        for content, role in zip(storages, roles, strict=True)
    )
    if needed > (free := torch.cuda.mem_get_info()[0]):
        raise LowtuneError(f"checking it takes {mebibytes(needed)} of GPU memory, and {mebibytes(free)} are free")


def run_reference(function: Callable[..., Any], arguments: Mapping[str, Any], written: frozenset[str]) -> None:
    """Leaves the function's answer in the arguments, whether it writes them or returns values."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    try:
        with torch.no_grad():
            answer = function(**{name: value for name, value in arguments.items() if takes_all or name in parameters})
    except Exception as error:
        raise LowtuneError(
            f"the reference failed: {type(error).__name__}: {error}. It may take any of {', '.join(arguments)}"
        ) from None
    outputs = {name: tensor for name, tensor in tensors(arguments).items() if name in written}
    if isinstance(answer, torch.Tensor) and len(outputs) == 1:
        answer = dict.fromkeys(outputs, answer)
    if answer is None:
        return
    if not isinstance(answer, Mapping) or not answer.keys() <= outputs.keys():
        raise LowtuneError(f"the reference must return nothing, or a dict with tensors for any of {', '.join(outputs)}")
    for name, value in answer.items():
        if not isinstance(value, torch.Tensor):
            raise LowtuneError(f"the reference gives {name} a {type(value).__name__}, not a tensor")
        output = outputs[name]
        if value.numel() != output.numel() or (value.dim() == output.dim() and value.shape != output.shape):
            raise LowtuneError(f"the reference gives {name} the shape {[*value.shape]}, not {[*output.shape]}")
        # The value may be a view of the output itself.
        output.copy_(value.reshape(output.shape).clone())
