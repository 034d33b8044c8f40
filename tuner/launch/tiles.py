"""What the proof of a tile needs from a launch: the author's grid beside the new one."""

from collections.abc import Mapping

from lowtune.launch.call import Call, Launch
from lowtune.launch.settings import Settings
from lowtune.launch.wrappers import A_TENSOR, HeuristicsLayer
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.tiling.proof import Claim
from lowtune.lowering.triton_compat.functions import constexpr_names
from lowtune.lowering.triton_compat.generated import terms_of


def proof_obstacle(launch: Launch, name: str) -> str | None:
    """Why the kernel's IR cannot vouch for another value of this argument."""
    if terms_of(launch.kernel):
        return "a compiled graph has grids only for the author's configs"
    if launch.has_hooks:
        return "a config's hook may read it"
    if any(name in layer.values for layer in launch.layers if isinstance(layer, HeuristicsLayer)):
        return "the author's heuristic computes it"
    return None if name in constexpr_names(launch.kernel) else "it is no constexpr"


def claim_of(launch: Launch, settings: Settings, authors: Mapping[str, int]) -> Claim:
    """`authors` has their values for the constexprs that the settings change. It runs the grid and the heuristics."""
    ours, theirs = launch.resolve(settings), launch.resolve({**settings, **authors})
    check_heuristics(ours, theirs)
    integers = {name: int(value) for name, value in ours.arguments.items() if isinstance(value, int)}
    return Claim(dict(authors), (theirs.grid, ours.grid), integers)


def check_heuristics(ours: Call, theirs: Call) -> None:
    """The proof compares two kernels that differ only in their tiles."""
    for name in ours.derived.keys() & ours.kernel.arg_names:
        if ours.derived[name] != theirs.derived[name] or ours.derived[name] == A_TENSOR:
            raise KnobRefused(f"the author's heuristic may give another {name} with another tile")
