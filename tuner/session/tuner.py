"""Tunes one launch, from its space to its verdict."""

import time
from dataclasses import dataclass

from lowtune.capture.store import Manifest
from lowtune.config import SearchConfig
from lowtune.evaluate.confirm import Ablation
from lowtune.evaluate.device import Device, DeviceGroup, read_joules
from lowtune.evaluate.diagnostics import add_profiles, anatomies, counting_work, find_roofline, with_counters
from lowtune.evaluate.task import BASELINE_SECONDS, TuningTask
from lowtune.launch.gpu import Gpu
from lowtune.launch.settings import Settings
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.generated import free_constexprs
from lowtune.observer import Progress
from lowtune.profiles.records import Work
from lowtune.profiles.rejections import rejections
from lowtune.profiles.runs import LaunchResult, Trial
from lowtune.search.budget import EarlyStop, weighed, within_host_pace
from lowtune.search.checkpoint import Checkpoint
from lowtune.search.loop import Awaited, Search, compile_first_proposals
from lowtune.search.space import Space
from lowtune.search.study import Study
from lowtune.session.diagnosing import choices_of, diagnosis, glossary, guiding
from lowtune.session.verdict import add_measured_verdict, add_shortlist
from lowtune.workers.compiling import build_job, compile_job
from lowtune.workers.pool import WorkerPool
from lowtune.workers.process import expect


@dataclass(frozen=True)
class Tuner:
    pool: WorkerPool
    config: SearchConfig
    target: Target
    # The GPU present, if it is of the target's architecture.
    gpu: Gpu | None
    # Of Triton's GPU time: that of all the launches which the search stands for.
    share: float | None = None
    # The launch after this one, which is compiled for while this one is confirmed.
    upcoming: tuple[TuningTask, Space] | None = None

    def measures(self, manifest: Manifest) -> bool:
        return self.gpu is not None and manifest.has_real_values

    def blank_result(self, manifest: Manifest, reason: str = "") -> LaunchResult:
        return LaunchResult(
            kernel=manifest.kernel,
            operators=manifest.operators or [],
            arguments=manifest.match["arguments"],
            target=self.target.arch,
            gpu=self.gpu.model if self.gpu and self.measures(manifest) else None,
            evidence="measured" if self.measures(manifest) else "estimated",
            verdict="not tuned",
            reason=reason,
        )

    def device_for(self, task: TuningTask) -> Device:
        config, pool = self.config, self.pool
        return Device(pool.device, task, config.run_timeout, config.strictness, config.reference_file, pool)

    def tune(self, task: TuningTask, space: Space, progress: Progress, checkpoint: Checkpoint) -> LaunchResult:
        """Raises `LowtuneError` if the launch cannot be tuned."""
        started, result = time.monotonic(), self.blank_result(task.manifest)
        earlier = checkpoint.trials
        self._compile_baseline(task, space, is_resumed=bool(earlier))
        counted_work = counting_work(task)
        device = self.device_for(task) if self.measures(task.manifest) else None
        config, result.notices = self._within_reach(task, device)
        if device:
            tried = {name for each in earlier for name in space.changes(each.point)}
            space = within_host_pace(space, device.baseline.time_us, tried)
        # A template is as heavy, and as slow to compile, as a kernel written by hand.
        work, stop, is_brief = counted_work(), None, bool(free_constexprs(task.launch.kernel))
        result.roofline = find_roofline(work, self.target.arch, device, result.notices)
        if device and not (device.baseline.fault or space.named - space.pinned.keys()):
            stop = EarlyStop.of(config, result.roofline, device.baseline.time_us, len(space.seeds), is_brief)
        if device and config.weigh_time and self.share:
            config = weighed(config, self.share, result.roofline, device.baseline.time_us, is_brief)
        devices = DeviceGroup(device, self.pool.devices) if device else None
        search = Search(task, study := Study(space, config), config, task.baseline, devices, checkpoint, stop)
        # A generated kernel's search is short, and starts with its blocks in any case.
        awaited = {task.compiler: guiding(task, space, study, result.roofline)} if device and not is_brief else {}
        started -= search.history[-1].seconds
        result.history = self._searched(search, progress, awaited)
        if devices:
            device = devices.judge()
            result.notices += dict.fromkeys(devices.notices)
            # With no finalist, the workers would be recalled at once.
            if self.upcoming and any((trial.cost or 1) < 1 for trial in result.history):
                self.pool.cache.work_ahead()
                compile_first_proposals(*self.upcoming, self.config, self.pool, is_ahead=True)
            rules = space.unchanged, space.pinned, space.permits_changes
            ablation = Ablation(task, *rules, result.history, self.pool, device, config, checkpoint.amend)
            add_measured_verdict(result, ablation)
        else:
            add_shortlist(result)
        self._add_settings(result, task, space)
        self._add_diagnostics(result, task, space, work, device)
        result.objective, result.stopped_at_limit = config.objective, bool(stop and stop.is_reached)
        result.trials, result.rejections = len(result.history), rejections(result.history)
        result.seconds = round(time.monotonic() - started, 1)
        return result

    def _compile_baseline(self, task: TuningTask, space: Space, is_resumed: bool) -> None:
        if task.survey.effects.foreign_addresses:
            raise LowtuneError("it reads addresses from a tensor or an integer, and no copy of its arguments has them")
        is_measured = self.measures(task.manifest)
        self.pool.recall()
        self.pool.start(with_device=is_measured)
        self.pool.cache.clear()
        if is_measured and not is_resumed:
            compile_first_proposals(task, space, self.config, self.pool)
        job = build_job if is_measured else compile_job
        task.baseline = expect(self.pool.compilers[0].call(job, task.job({}), seconds=BASELINE_SECONDS))
        if is_measured:
            self.pool.cache.spare(task.baseline.folder)

    def _searched(self, search: Search, progress: Progress, awaited: Awaited) -> list[Trial]:
        def report(history: list[Trial], seconds_left: float) -> None:
            self.pool.cache.trim(self.config.compile_timeout, keep=search.leading_binaries)
            progress(len(history), min((trial.cost for trial in history if trial.cost), default=1), seconds_left)

        search.run(self.pool.compilers, report, awaited)
        return search.history

    def _add_diagnostics(
        self, result: LaunchResult, task: TuningTask, space: Space, work: Work | None, device: Device | None
    ) -> None:
        field: list[Settings] = [{}, result.changes] if result.changes else [{}]
        sides = [result.stock, result.tuned][: len(field)]
        examined = anatomies(task, field, self.pool)
        for side, anatomy in zip(sides, examined, strict=True):
            side.anatomy = anatomy
        self.pool.recall()
        if device and self.config.profile:
            result.notices += add_profiles(task, field, sides, device)
            if (counted := with_counters(work, *(side.counters for side in sides))) != work:
                result.roofline = find_roofline(counted, self.target.arch, device, result.notices)
        # An estimate is never applied, so the program still runs the kernel as shipped.
        used = -1 if device else 0
        choices = choices_of(task, space, field[used], result.history if device else [])
        activity = binary.activity if (binary := examined[used]) else None
        result.diagnosis = diagnosis(activity, choices, result.roofline, result.best_us, sides[used].counters)

    def _add_settings(self, result: LaunchResult, task: TuningTask, space: Space) -> None:
        left = (name for name in task.constexprs if name in space.fixed and name not in space.pinned)
        result.config, result.shipped = task.settings(result.changes), {n: space.unchanged[n] for n in result.changes}
        origin = task.provenance(result.changes, space.named)
        result.named = {name: result.config[name] for name in origin.named}
        result.proved = {name: result.config[name] for name in origin.proved}
        result.tiles_left = {name: task.current[name] for name in left if task.looks_like_a_tile(name)}
        result.unproved = {name: why for name in result.tiles_left if isinstance(why := task.tiles[name], str)}
        result.check, result.fixed = self.config.check_for(task.name), space.fixed
        result.glossary = glossary(task, [*space.dimensions, *space.fixed])
        result.warnings += task.survey.warnings

    def _within_reach(self, task: TuningTask, device: Device | None) -> tuple[SearchConfig, list[str]]:
        """The config as far as this machine can serve it, and a notice for each thing that it lacks."""
        config, lacks = self.config, [device.baseline.no_telemetry] if device else []
        if device is None and config.profile:
            lacks.append("--profile needs a GPU; `lowtune profile --from FILE` reads a profiler's saved output")
        if config.objective == "energy":
            if device and not device.baseline.no_telemetry:
                if not isinstance(reading := read_joules(device, [task.candidate({})]), str):
                    return config, []
                lacks.append(reading)
            lacks.append("energy can be read only from a GPU's telemetry, so the objective is time")
        return config.model_copy(update={"objective": "time"}), list(filter(None, lacks))
