"""A launch's source edits in words."""

from lowtune.launch.settings import show
from lowtune.profiles.runs import Edit, LaunchResult
from lowtune.reports import wording


def shown(result: LaunchResult) -> list[Edit]:
    """None that may be a loss: they have a time of their own, or make the whole winner."""
    is_whole = all(any(edit.makes(*change) for edit in result.edits) for change in result.changes.items())
    return result.edits if result.edited or is_whole else []


def outcome(result: LaunchResult) -> str:
    if not (edited := result.edited):
        return "the same as the preset"
    times = f"{edited.baseline_us:.1f} us -> {edited.best_us:.1f} us"
    text = f"{wording.pace(edited.speedup)}, {times} (99% interval {wording.between(edited.interval)}), measured"
    return f"{text} without {show(edited.left_out)}, which only the preset can do" if edited.left_out else text


def where(result: LaunchResult, edit: Edit) -> str:
    """A capture does not record the call site, so a launch's edit has the line of the kernel's `def`."""
    place = f"{edit.file}:{edit.line}" if edit.line else edit.file
    if edit.before:
        return place
    if edit.after.startswith("triton.Config("):
        return f"add to the configs of the autotuner of {result.kernel} ({place})"
    return f"pass at each launch, in the parentheses of {result.kernel}[grid](...), in place of any earlier value"


def in_lines(result: LaunchResult) -> list[str]:
    """For the terminal."""
    if not (edits := shown(result)):
        return []
    lines = [f"or edit the source: {outcome(result)}"]
    for edit in edits:
        change = " -> ".join(" ".join(text.split()) for text in (edit.before, edit.after) if text)
        lines += [f"  {where(result, edit)}: {change}"]
    conditions = result.edited.conditions if result.edited else []
    return [*lines, *(f"  safe only if, at every launch, {each}" for each in conditions)]
