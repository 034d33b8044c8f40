"""Tells apart launches that have the same arguments, and other wrappers or grids."""

from lowtune.launch.call import Launch
from lowtune.launch.settings import plain
from lowtune.launch.wrappers import AutotuneLayer
from lowtune.presets.schema import Entry


def other_autotuner(launch: Launch, entry: Entry) -> str | None:
    """One function may have two autotuners, which fix a constexpr at different values."""
    for configs in (layer.configs for layer in launch.layers if isinstance(layer, AutotuneLayer)):
        for name in configs[0].kwargs.keys() & entry.shipped.keys():
            fixed = {plain(config.kwargs.get(name)) for config in configs}
            if len(fixed) == 1 and entry.shipped[name] not in fixed:
                return f"its autotuner fixes {name} at {fixed.pop()}, and it was tuned at {entry.shipped[name]}"
    return None


def fits(launch: Launch, entry: Entry) -> bool:
    try:
        call = launch.without_hooks().resolve(entry.settings)
    except Exception:
        # The program's grid or heuristics have no answer for these settings.
        return False
    return entry.match.allows(call.grid, call.derived) and not other_autotuner(launch, entry)
