"""Places some settings among the author's own configs.

Another value of a constexpr is another program. So settings take their constexprs from one of the author's configs,
whole, and depart from it only where the user has named a value, a generator guarantees it, or the IR is to prove that
the result does not depend on it.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowtune.launch.call import Call, Launch
from lowtune.launch.settings import Plain, Settings, plain, show
from lowtune.launch.tiles import proof_obstacle
from lowtune.launch.wrappers import AutotuneLayer, HeuristicsLayer, WatchedArguments
from lowtune.lowering.knobs import OPTIONS
from lowtune.lowering.triton_compat.functions import defaults
from lowtune.lowering.triton_compat.generated import free_constexprs, terms_of


@dataclass(frozen=True)
class Provenance:
    # The constexprs whose values are not the author's.
    named: tuple[str, ...] = ()
    # Triton's options under each config that the settings may stand in for.
    authors: tuple[dict[str, Any], ...] = ()
    # Why there is no such config.
    refusal: str | None = None
    # The constexprs that need a proof, each with the author's value. Nothing here has proved them.
    proved: dict[str, int] = field(default_factory=dict)


def whole_configs(launch: Launch, listed: Sequence[Settings]) -> list[dict[str, Plain]]:
    """Each way to take one config from every autotuner. `listed` has those that survive pruning.

    Where a config leaves out an argument that another one sets, it gets the value that the kernel would.
    """
    choices: list[list[Settings]] = []
    for layer in (layer for layer in launch.layers if isinstance(layer, AutotuneLayer)):
        names = {name for config in layer.configs for name in config.all_kwargs()}
        choices.append([each for each in listed if each.keys() & launch.kernel.arg_names <= names])
    tuned = {name for config in listed for name in config}.intersection(launch.kernel.arg_names)
    given = {
        name: plain(value) for name, value in (defaults(launch.kernel) | dict(launch.keywords)).items() if name in tuned
    }
    merged = (given | {name: each[name] for each in row for name in each} for row in itertools.product(*choices))
    return [config for config in merged if config.keys() >= tuned]


def provenance(
    launch: Launch,
    configs: Sequence[Settings],
    settings: Settings,
    named: Collection[str] | None = None,
    provable: Collection[str] = (),
) -> Provenance:
    """`configs` are whole. `named` has the constexprs that may depart from them; None lets any.

    Those in `provable` may depart too, and then the caller must see to the proof.
    """
    arguments, passed = launch.kernel.arg_names, defaults(launch.kernel) | dict(launch.keywords)
    chosen = {name: settings[name] for name in arguments if name in settings}

    free, terms = free_constexprs(launch.kernel), terms_of(launch.kernel)
    if terms and terms["is_generated"]:
        named = ()

    def departures(config: Settings) -> tuple[str, ...]:
        names = (n for n in arguments if (n in chosen or n in config) and chosen.get(n) not in free.get(n, ()))
        return tuple(n for n in names if chosen.get(n, plain(passed.get(n))) != config.get(n, plain(passed.get(n))))

    def placed(config: Settings) -> tuple[tuple[str, ...], dict[str, int]]:
        own = {name: config.get(name, plain(passed.get(name))) for name in departures(config)}
        proved = {
            name: value
            for name, value in own.items()
            if name in provable and type(value) is int and type(chosen.get(name)) is int
            if not proof_obstacle(launch, name)
        }
        return tuple(name for name in own if name not in proved), proved

    departing = [(placed(config), config) for config in configs]
    allowed = [place for place, _ in departing if named is None or {*place[0]} <= {*named}]
    if not allowed:
        tiles = show({name: value for name, value in chosen.items() if name not in (named or ())}) or "it sets none"
        return Provenance(refusal=f"its constexprs ({tiles}) are neither the author's at this launch, nor named by you")
    nearest, proved = min(allowed, key=lambda place: [*map(len, place)])
    # No grid reads an option, and no hook may run here.
    quiet = replace(launch.without_hooks(), grid=(1,))
    own = quiet.resolve(settings)
    # An equal value here says nothing of other sizes, so a heuristic must not even read a changed option.
    read = _options_read(own, launch)
    calls = [quiet.resolve({**config, **chosen}) for place, config in departing if place == (nearest, proved)]
    alike = [
        call
        for call in calls
        if all(call.derived[name] == value for name, value in own.derived.items() if name in arguments)
        and all(call.keywords.get(name) == own.keywords.get(name) for name in read)
    ]
    if not alike:
        return Provenance(nearest, refusal="a heuristic of the author's computes an argument from a changed option")
    options = ({n: call.keywords[n] for n in OPTIONS if n in call.keywords} for call in alike)
    # A generator that leaves the blocks free leaves the warps free too.
    warps = {"num_warps": own.keywords["num_warps"]} if free else {}
    return Provenance(nearest, tuple(each | warps for each in options), proved=proved)


def _options_read(call: Call, launch: Launch) -> set[str]:
    """By the heuristics that compute arguments."""
    watched = WatchedArguments(call.keywords)
    for layer in (layer for layer in launch.layers if isinstance(layer, HeuristicsLayer)):
        for name in layer.values.keys() & launch.kernel.arg_names:
            layer.values[name](watched)
    return watched.read.intersection(OPTIONS).difference(launch.kernel.arg_names)
