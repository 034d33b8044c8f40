"""A capture, ready to be compiled for one target."""

from dataclasses import replace
from typing import Any

from lowtune.capture import kernels
from lowtune.capture.store import Capture
from lowtune.launch.call import Call
from lowtune.launch.settings import Plain, Settings, plain
from lowtune.lowering.analysis.tiling import Tiling
from lowtune.lowering.environment import adopt_environment
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.internals import Specialization, specialize
from lowtune.lowering.lower import Survey
from lowtune.lowering.targets import Target
from lowtune.workers.compiling import Job, survey_job, tiling_job
from lowtune.workers.process import Failure, Worker

# The kernel as shipped gets far longer than a candidate does.
BASELINE_SECONDS = 900
TILING_SECONDS = 60


class Subject:
    """Candidates are given as `changes` to the settings that the kernel was shipped with."""

    def __init__(self, capture: Capture, target: Target, compiler: Worker) -> None:
        self.capture, self.target, self.compiler = capture, target, compiler
        self.manifest = capture.manifest
        self.name = self.manifest.kernel
        adopt_environment(self.manifest.environment)
        self.launch = capture.launch_on_host()
        self._kernel = kernels.dumps(self.launch.kernel)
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
    def constexprs(self) -> list[str]:
        """The kernel's constexprs, and whatever else of its arguments the author's configs set."""
        params = self.launch.kernel.params
        return [param.name for param in params if param.is_constexpr or param.name in self.manifest.shipped]

    def settings(self, changes: Settings) -> dict[str, Plain]:
        return {**self.manifest.shipped, **changes}

    def call(self, changes: Settings) -> Call:
        return self.launch.resolve(self.settings(changes))

    def job(self, changes: Settings) -> Job:
        call = self.call(changes)
        specialization = kernels.dumps(replace(self._specialize(call), kernel=None))
        return Job(
            self._kernel,
            specialization,
            self.target,
            call.knobs,
            call.facts,
            self.manifest.environment,
            self.manifest.import_path,
        )

    def tiling(self, changes: Settings) -> Tiling | None:
        """None where the kernel does not compile with these changes."""
        try:
            outcome = self.compiler.call(tiling_job, self.job(changes), seconds=TILING_SECONDS)
        except Exception:
            # The user's grid, heuristics or hooks have no answer for these values.
            return None
        return None if isinstance(outcome, Failure) else outcome

    def _specialize(self, call: Call) -> Specialization:
        return specialize(call.kernel, self.target, *call.spread)


def expect(value: Any, context: str = "it does not compile") -> Any:
    if isinstance(value, Failure):
        raise LowtuneError(f"{context}: {value.message}" if context else value.message)
    return value
