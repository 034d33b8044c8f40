"""One launch's finished trials on disk, from which an interrupted command goes on."""

import contextlib
import fcntl
import hashlib
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path
from types import CodeType
from typing import IO, Self

import pydantic

from lowtune.capture.store import Capture
from lowtune.config import SearchConfig
from lowtune.evaluate.task import TuningTask
from lowtune.files import file_stem, write_atomically
from lowtune.launch.call import Launch
from lowtune.launch.gpu import Gpu
from lowtune.launch.settings import Plain, Settings
from lowtune.launch.wrappers import AutotuneLayer
from lowtune.lowering.knobs.registry import all_knobs, custom_digests
from lowtune.lowering.lower import lowering_digest
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.profiles.runs import LaunchResult, Trial
from lowtune.search.space import Space

FORMAT = 1
FOLDER = "unfinished"


class Record(pydantic.BaseModel):
    """A line of the file: a trial, or at the end the verdict."""

    format: int = FORMAT
    trial: Trial | None = None
    point: dict[str, Plain] = {}
    # Equal for candidates with the same instructions and grid.
    identity: str | None = None
    result: LaunchResult | None = None
    # The budget under which the result was reached.
    budget: str = ""


class Checkpoint:
    def __init__(self, file: IO[bytes], path: Path | None = None) -> None:
        self._file, self._path = file, path
        self._pick: Path | None = None
        self.records: list[Record] = []
        file.seek(0)
        end = 0
        for line in file.read().splitlines(keepends=True):
            try:
                record = Record.model_validate_json(line)
            except pydantic.ValidationError:
                # A kill or a full disk cut this line short.
                break
            if not line.endswith(b"\n"):
                break
            self.records.append(record)
            end += len(line)
        file.truncate(end)
        file.seek(end)

    @classmethod
    def private(cls) -> Self:
        """One that nothing resumes from."""
        return cls(tempfile.TemporaryFile())

    @classmethod
    def resume(cls, out: Path, task: TuningTask, space: Space, gpu: Gpu | None, rules: Settings | None = None) -> Self:
        """The file's name covers all that a trial depends on, so a stale one is never opened."""
        manifest = task.manifest.model_dump(exclude={"launched_at", "import_path", "storages"})
        machine = gpu and gpu.model, task.target.arch, compiler_versions(task.target.arch)
        code = FORMAT, lowering_digest(), custom_digests(all_knobs())
        launch = manifest, task.shipped_call.grid, task.shipped_call.derived, _host_code(task.launch)
        searched = {**asdict(space), "named": sorted(space.named)}
        described = json.dumps([launch, searched, machine, code, rules], sort_keys=True)
        key = hashlib.sha256(described.encode()).hexdigest()
        path = out / FOLDER / f"{file_stem(task.name)}-{key[:16]}.jsonl"
        path.parent.mkdir(exist_ok=True)
        file = path.open("a+b", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # Another command is tuning the same launch into the same folder.
            file.close()
            return cls.private()
        checkpoint = cls(file, path)
        if task.manifest.shipped:
            checkpoint._pick = _pick_file(out, task.capture)
            write_atomically(checkpoint._pick, Record(point=task.manifest.shipped).model_dump_json() + "\n")
        return checkpoint

    @property
    def trials(self) -> list[Record]:
        """Each as it was last written."""
        return [*{record.trial.number: record for record in self.records if record.trial}.values()]

    def result(self, config: SearchConfig) -> LaunchResult | None:
        """The verdict, if the launch was finished under the same budget."""
        return next((last.result for last in self.records[-1:] if last.budget == _budget(config)), None)

    def add(self, record: Record) -> None:
        rest = memoryview(record.model_dump_json().encode() + b"\n")
        while rest:
            rest = rest[self._file.write(rest) :]
        os.fsync(self._file.fileno())
        self.records.append(record)

    def amend(self, trial: Trial) -> None:
        """For one that failed a later check. A data race might pass it after an interruption."""
        for record in self.trials:
            if record.trial and record.trial.number == trial.number:
                self.add(record.model_copy(update={"trial": trial}))

    def finish(self, result: LaunchResult, config: SearchConfig) -> None:
        self.add(Record(result=result, budget=_budget(config)))

    def discard(self) -> None:
        """Trials that came to no verdict stay, for the next command."""
        is_spent = not self.records or self.records[-1].result is not None
        for path in filter(None, (self._path, self._pick) if is_spent else ()):
            path.unlink(missing_ok=True)
        self._file.close()


def with_earlier_pick(out: Path, capture: Capture) -> Capture:
    """The author's autotuner may pick another config in each run, and an interrupted search must keep its baseline."""
    with contextlib.suppress(FileNotFoundError, pydantic.ValidationError):
        pick = Record.model_validate_json(_pick_file(out, capture).read_bytes()).point
        if pick != capture.manifest.shipped and pick in capture.manifest.author_configs:
            return capture.with_pick(pick)
    return capture


def _pick_file(out: Path, capture: Capture) -> Path:
    return out / FOLDER / f"{capture.folder.name}.pick"


def _host_code(launch: Launch) -> list[str]:
    """The code of the grid, the heuristics and the hooks."""
    functions, found = [launch.grid], []
    for layer in launch.layers:
        functions += [c.pre_hook for c in layer.configs] if isinstance(layer, AutotuneLayer) else layer.values.values()
    codes = [function.__code__ for function in functions if hasattr(function, "__code__")]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        constants = [each for each in code.co_consts if not isinstance(each, CodeType | frozenset)]
        found.append(repr((code.co_code, code.co_names, constants)))
    return found


def _budget(config: SearchConfig) -> str:
    return config.model_dump_json(exclude={"workers", "devices", "launches", "total_time"})
