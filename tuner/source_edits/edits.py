"""The edits to a kernel and its launch that do what some settings do, for authors who would sooner make those."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import triton

from lowtune.evaluate.task import TuningTask
from lowtune.launch.call import Call
from lowtune.launch.settings import Settings, show
from lowtune.launch.wrappers import CONFIG_OPTIONS
from lowtune.lowering.triton_compat.functions import written_source
from lowtune.profiles.runs import Edit
from lowtune.source_edits.job import edits_job, spellable
from lowtune.source_edits.splices import def_line
from lowtune.workers.process import Failure

EDITS_SECONDS = 120
# `triton.Config` has these by default.
_IMPLIED = {"num_ctas": 1, "maxnreg": None}


def begin_source_edits(task: TuningTask, changes: Settings) -> list[Settings]:
    """Sets the task's compiler to what `source_edits` will ask. Gives the changes that the edits are likely to make."""
    if knobs := spellable(job := task.job(changes)):
        task.compiler.submit(edits_job, job, seconds=EDITS_SECONDS)
    of_launch = made_by(_launch_edits(task, changes), changes)
    return [{name: value for name, value in changes.items() if name in of_launch or name in knobs}, of_launch]


def made_by(edits: Sequence[Edit], changes: Settings) -> Settings:
    return {name: value for name, value in changes.items() if any(each.makes(name, value) for each in edits)}


def source_edits(task: TuningTask, changes: Settings) -> list[Edit]:
    """The kernel's edits by file and line, then the launch's. A setting has all of its edits, or none."""
    job = task.job(changes)
    found = task.compiler.call(edits_job, job, seconds=EDITS_SECONDS) if spellable(job) else []
    return [*([] if isinstance(found, Failure) else found), *_launch_edits(task, changes)]


def _launch_edits(task: TuningTask, changes: Settings) -> list[Edit]:
    call, kernel = task.call(changes), task.launch.kernel
    changed = [
        name
        for name, value in changes.items()
        # A heuristic would overwrite what the launch or a config gives.
        if name not in call.knobs and name not in call.derived and value != task.current.get(name)
    ]
    # Triton refuses a config that repeats an argument of the launch.
    passed = [name for name in changed if not call.configs or name in task.launch.keywords]
    configured = [name for name in changed if name not in passed]
    texts = [(configured, _config(call, configured)), (passed, _keywords({n: call.keywords[n] for n in passed}))]
    return [
        Edit(
            setting=show({name: changes[name] for name in names}),
            file=written_source(kernel)[0],
            line=def_line(kernel),
            before="",
            after=text,
        )
        for names, text in texts
        if names and text
    ]


def _config(call: Call, changed: list[str]) -> str | None:
    """The whole config, since what it leaves out would take Triton's default and not the shipped value."""
    if len(call.configs) != 1 or call.configs[0].ir_override:
        return None
    config = call.configs[0]
    options = {name: getattr(config, name) for name in CONFIG_OPTIONS}
    values = {**config.kwargs, **{name: call.keywords[name] for name in changed if name not in options}}
    options = {name: value for name, value in options.items() if value != _IMPLIED.get(name, ())}
    entries = {name: _literal(value) for name, value in values.items()}
    keywords = _keywords(options | ({"pre_hook": config.pre_hook} if config.pre_hook else {}))
    if keywords is None or None in entries.values():
        return None
    mapping = ", ".join(f'"{name}": {text}' for name, text in entries.items())
    return f"triton.Config({{{mapping}}}, {keywords})"


def _keywords(values: Mapping[str, Any]) -> str | None:
    texts = {name: _literal(value) for name, value in values.items()}
    return None if None in texts.values() else ", ".join(f"{name}={text}" for name, text in texts.items())


def _literal(value: Any) -> str | None:
    """The value as source, if it can be written down."""
    if isinstance(value, triton.language.constexpr):
        return _literal(value.value)
    if type(value) is str:
        return json.dumps(value, ensure_ascii=False)
    if type(value) is tuple:
        members = [text for member in value if (text := _literal(member))]
        return f"({', '.join(members)}{',' * (len(value) == 1)})" if len(members) == len(value) else None
    if type(value) is float:
        return repr(value) if math.isfinite(value) else f'float("{value}")'
    if value is None or type(value) in (bool, int, triton.language.dtype):
        return repr(value)
    name = getattr(value, "__name__", "") if callable(value) else ""
    return name if name.isidentifier() else None
