"""What a preset proves for each launch, and the author of an edit must vouch for."""

from collections.abc import Iterable

from lowtune.evaluate.task import TuningTask

_PIPELINED = "no iteration of the loop loads what an earlier one stored, even through another argument"
_UNSYNCHRONISED = "no thread reads or writes what another thread of its program writes, with no barrier between"
_BY_KNOB = {
    "loop_stages": _PIPELINED,
    "num_stages": _PIPELINED,
    "warp_specialize": f"{_PIPELINED}, and the GPU has the same architecture",
    "atomic_order": "nothing in the launch reads these sums, or takes them as a sign that other stores are done",
    "specialize": "the new constexprs take few values, since each compiles anew, and no negative one is divided",
    "num_warps": _UNSYNCHRONISED,
    "num_ctas": _UNSYNCHRONISED,
}


def conditions(task: TuningTask, names: Iterable[str]) -> list[str]:
    """A hint to the caches or to the register allocator has none."""
    found = (
        f"the result does not depend on {name} at any size, and the grid follows it"
        if name in task.constexprs
        else _BY_KNOB.get(name.partition(".")[0])
        for name in names
    )
    return [*dict.fromkeys(filter(None, found))]
