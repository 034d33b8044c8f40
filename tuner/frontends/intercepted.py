"""One launch as a handler gets it, and what the author's wrappers do with it. This module imports torch."""

from dataclasses import dataclass, replace
from typing import Any

from lowtune.frontends.interface import Launchable, thread
from lowtune.launch.arguments import leaves, tensor_of
from lowtune.launch.call import Call, Launch
from lowtune.launch.settings import Plain, plain
from lowtune.launch.wrappers import config_values, layers_of
from lowtune.lowering.errors import LowtuneError
from lowtune.lowering.triton_compat import autotuners
from lowtune.lowering.triton_compat.functions import by_name


@dataclass(frozen=True)
class Intercepted:
    """A launch, stopped at its outermost wrapper."""

    launched: Launchable
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The config with which the program itself has passed by the outermost autotuner.
    pick: Any = None
    # Whether only the configs with that one's constexprs could take its place.
    keeps_tile: bool = False

    def through_autotuner(self) -> "Intercepted | None":
        """A launch of `kernel.fn` with one of the autotuner's configs, as the launch of `kernel` that it stands for."""
        if not (parents := self.launched.parents()):
            return None
        passed = {name: plain(value) for name, value in self.kwargs.items() if tensor_of(value) is None}
        whole = [
            (parent, config)
            for parent in parents
            for config in (*parent.autotuner.configs, getattr(parent.autotuner, "best_config", None))
            if config and config_values(config).items() <= passed.items()
        ]
        if not whole:
            return None
        (autotuner, _), pick = max(whole, key=lambda pair: len(pair[1].all_kwargs()))
        # Several autotuners may have this config, and the launch does not tell whose it is.
        owners = [parent for parent, config in whole if len(config.all_kwargs()) == len(pick.all_kwargs())]
        lists = [parent.autotuner.configs for parent in owners]
        if any(each != autotuner.configs for each in lists) or any(config.pre_hook for config in autotuner.configs):
            return None
        kwargs = {name: value for name, value in self.kwargs.items() if name not in pick.all_kwargs()}
        launched = replace(self.launched, wrappers=[autotuner, *self.launched.wrappers])
        # The program has computed a fixed grid from its pick's tile, and keeps a pick that it took before we came.
        keeps_tile = not callable(self.kwargs["grid"]) or any(parent.is_warm for parent in owners)
        return Intercepted(launched, self.args, kwargs, pick, keeps_tile)

    def launch(self) -> Launch:
        kwargs = {name: value for name, value in self.kwargs.items() if name not in ("grid", "warmup")}
        kernel, layers = self.launched.kernel, layers_of(self.launched.wrappers)
        return Launch(kernel, layers, by_name(kernel, self.args, kwargs), self.kwargs["grid"])

    def surviving_configs(self) -> list[tuple[Any, list[Any]]]:
        """Each autotuner, with the configs that its own pruning leaves."""
        positional = dict(zip(self.launched.kernel.arg_names, self.args, strict=False))
        found = autotuners.surviving_configs(self.launched.wrappers, positional, self.kwargs)
        if self.pick is not None:
            others = [each for each in found[0][1] if not self.keeps_tile or each.kwargs == self.pick.kwargs]
            found[0] = found[0][0], others if any(each is self.pick for each in others) else [self.pick, *others]
        return found

    def picks(self) -> dict[str, Plain]:
        """What the autotuners set, for a launch that has just run."""
        tuners = [*filter(autotuners.is_autotuner, self.launched.wrappers)]
        configs = (
            [self.pick, *(each.best_config for each in tuners[1:])] if self.pick else [e.best_config for e in tuners]
        )
        return {name: value for config in configs for name, value in config_values(config).items()}


def pick_first_configs(stopped: Intercepted) -> None:
    """With no GPU the author's autotuner cannot time anything, so its first config stands."""
    for wrapper, survivors in stopped.surviving_configs():
        wrapper.best_config = survivors[0]


def shipped_call(stopped: Intercepted) -> tuple[Call, dict[str, Any]]:
    """For a launch that has just run: the call that it became, and the manifest's fields about the autotuners."""
    launch, passed = stopped.launch(), thread.last_keywords
    shipped = stopped.picks()
    # The hooks have run already; a second run would undo the kernel's work.
    call = launch.without_hooks().resolve(shipped)
    repeated = dict(leaves(call.keywords))
    for key, value in leaves(passed or {}) if stopped.launched.wrappers else ():
        if key.partition(".")[0] not in ("grid", "warmup") and not _is_same(repeated.get(key, ()), value):
            raise LowtuneError(f"a wrapper sets {key} in a way that lowtune cannot repeat")
    listed = [config_values(config) for _, survivors in stopped.surviving_configs() for config in survivors]
    return call, {"shipped": shipped, "author_configs": listed}


def _is_same(expected: Any, value: Any) -> bool:
    return expected is value if tensor_of(value) is not None else plain(expected) == plain(value)
