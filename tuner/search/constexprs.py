"""Which of a kernel's constexprs are safe to search, and over which values."""

from lowtune.launch.settings import Plain, neighbours, plain
from lowtune.search.subject import Subject

_TRUTH = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}


def constexpr_choices(subject: Subject, name: str) -> list[Plain] | str:
    """The values to try, or the reason why the constexpr stays as it is."""
    value = subject.current[name]
    if name in subject.shipped_call.derived:
        return "the author's heuristic computes it"
    listed = [config[name] for config in subject.manifest.author_configs if name in config]
    if len(set(listed)) > 1:
        return [*listed, *_beyond(subject, name, listed)]
    if type(value) is not int or value < 2 or value & (value - 1):
        return "it looks like a mode or a problem size, not a tile; name it in --space to search it"
    if not callable(subject.launch.grid):
        return "the host computed the grid, perhaps from this value, so another one could skip work"
    nearby: list[Plain] = [*neighbours([value])]
    if not any(_moves_grid(subject, name, size) for size in nearby):
        return "the grid does not follow it, so the host may have relied on this value"
    if subject.survey.effects.data_steers:
        return "loaded integers steer the kernel's addresses, and the host may have computed them from this value"
    return nearby


def parse_constexpr(written: object, current: Plain) -> Plain:
    """The written value, as the type that the constexpr has now."""
    text = str(written).strip()
    if text.lower() == "auto" or text == str(current):
        return current
    if isinstance(current, bool):
        if text.lower() not in _TRUTH:
            raise ValueError("choose true or false")
        return _TRUTH[text.lower()]
    if isinstance(current, int | float):
        try:
            return type(current)(text)
        except ValueError:
            raise ValueError(f"give {'a whole' if type(current) is int else 'a'} number, such as {current}") from None
    if current is None and text.removeprefix("-").isdecimal():
        return int(text)
    if plain(text) != text:
        raise ValueError(f"give a word, such as {current}")
    return text


def _beyond(subject: Subject, name: str, listed: list[Plain]) -> list[Plain]:
    """Tiles that the author did not list, where nothing on the host can have been sized for the listed ones."""
    if subject.manifest.configs_are_tied or subject.survey.effects.data_steers or not (nearby := neighbours(listed)):
        return []
    if any(_moves_grid(subject, name, size) for size in listed):
        return nearby
    other = next(size for size in listed if size != subject.current[name])
    before, after = subject.tiling({}), subject.tiling({name: other})
    return nearby if before and after and before.differs_only_within_programs(after) else []


def _moves_grid(subject: Subject, name: str, value: Plain) -> bool:
    try:
        return subject.call({name: value}).grid != subject.shipped_call.grid
    except Exception:
        # The user's grid or heuristic has no answer for this value.
        return False
