"""The Python API. Importing it imports neither torch nor Triton."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from lowtune.versions import require_torch_and_triton

if TYPE_CHECKING:
    import pandas

    from lowtune.presets.applying import Applied
    from lowtune.profiles.runs import LaunchResult


class Tuned:
    """What `tune` gives. It prints as a summary, and shows as a table in a notebook."""

    def __init__(self, launches: "list[LaunchResult]", report: Path, out: Path) -> None:
        # In the order in which `work` made them, each with the fields of `lowtune tune --json`.
        self.launches = launches
        self.report, self.out = report, out

    def apply(self, *, strict: bool = False, usage: bool = False) -> "Applied":
        """As `lowtune.apply`, with the presets in the output folder."""
        return apply(self.out, strict=strict, usage=usage)

    def __repr__(self) -> str:
        from lowtune.reports.summary import as_text

        return as_text(self.launches, self.report)

    def _repr_html_(self) -> str:
        from lowtune.reports.summary import as_html

        return as_html(self.launches, self.report)


def tune(
    work: Callable[[], object],
    *,
    out: str | PathLike[str] = "lowtune-out",
    kernel: object = None,
    target: str | None = None,
    **config: object,
) -> Tuned:
    """Calls `work()` once in this process, tunes what it launched, and writes presets and a report in `out`.

    `kernel` chooses among them: a name, a glob, the kernel itself, or a list of those. `config` takes a search config's
    keys, such as `trials=50` or `space={"num_warps": [4, 8]}`. Nothing is applied until the result's `apply`.
    The search runs in other processes, on copies of the arguments. After Ctrl-C, the same call resumes.
    With no GPU, `work`'s launches are skipped, so what it computes from them means nothing.
    Raises `InputError` for bad arguments, or if `work` launches nothing that can be captured.
    """
    require_torch_and_triton()
    from lowtune.progress import for_this_process
    from lowtune.session.from_python import tune_call
    from lowtune.session.order import Order

    order = Order.of(work, out, kernel, target, config)
    run, report = tune_call(work, order, for_this_process())
    return Tuned(run.launches, report, order.out)


def apply(path: str | PathLike[str], *, strict: bool = False, usage: bool = False) -> "Applied":
    """Uses presets for this process's later launches: those in a file or a folder, or those shipped under a name.

    The result is a context manager, and has an `undo` method. `usage` prints at exit what was used and what was not.
    Raises `InputError` if the presets cannot be read, or torch or Triton is unsupported.
    Where calls overlap, the latest presets win.
    """
    require_torch_and_triton()
    from lowtune.presets.applying import apply_presets

    return apply_presets(path, strict, usage)


def trials(path: str | PathLike[str]) -> "pandas.DataFrame":
    """Every trial of a stored run, one to a row, with the columns of `trials.csv`.

    `path` is an output folder, whose newest run counts, a run's folder, or its `run.json`.
    Raises `InputError` if the run cannot be read.
    """
    from lowtune.profiles.runs import find_run, read_run
    from lowtune.reports.trial_table import as_frame

    return as_frame(read_run(find_run(path)))
