"""A launch as the program wrote it, the call that it becomes under some settings, and the variant that runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.launch.arguments import ALIGNMENT, launch_facts, leaves, places, tensor_of, tensors
from lowtune.launch.identity import name_of
from lowtune.launch.settings import Plain, Settings, plain
from lowtune.launch.signature import AnyOf, Argument, Signature, TensorSpec
from lowtune.launch.wrappers import AutotuneLayer, Layer, Recipe
from lowtune.lowering.launch_plan import Grid
from lowtune.lowering.lower import lower
from lowtune.lowering.site import LaunchFacts
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.compiling import with_compiler
from lowtune.lowering.triton_compat.functions import constexpr_names, star_position, varying_integers
from lowtune.lowering.triton_compat.generated import terms_of

LARGEST_BUFFER = 2**31 - 1


@dataclass(frozen=True)
class Call:
    """What reaches the JIT function once the wrappers have run."""

    kernel: Any
    # The kernel's arguments and Triton's options, all by name.
    keywords: dict[str, Any]
    knobs: dict[str, Any]
    grid: Grid
    configs: tuple[Any, ...]
    # What the heuristics gave.
    derived: dict[str, Plain]
    # As a candidate's.
    varying: frozenset[str] = frozenset()

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: self.keywords[name] for name in self.kernel.arg_names}

    @property
    def spread(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments. The first is for `*args`, and for names that `run` has itself."""
        names, keywords = self.kernel.arg_names, dict(self.keywords)
        if (star := star_position(self.kernel)) is not None:
            return (*map(keywords.pop, names[:star]), *keywords.pop(names[star])), keywords
        count = max((1 + names.index(name) for name in ("self", "grid", "warmup") if name in names), default=0)
        return tuple(map(keywords.pop, names[:count])), keywords

    @property
    def facts(self) -> LaunchFacts:
        # No match describes a tensor that a heuristic supplies, so it may overlap anything.
        matched = {
            name: value for name, value in self.arguments.items() if name not in self.derived or type(value) is int
        }
        facts = launch_facts(self.kernel, matched, self.grid)
        return replace(
            facts,
            integers={name: value for name, value in facts.integers.items() if name not in self.varying},
            row_pitches={name: pitch for name, pitch in facts.row_pitches.items() if name not in self.varying},
            grid=None if "grid" in self.varying else facts.grid,
            paired=tuple(name for name in facts.paired if name not in self.varying),
        )


@dataclass(frozen=True)
class Launch:
    kernel: Any
    layers: tuple[Layer, ...]
    # As the program passed them, all by name.
    keywords: Mapping[str, Any]
    grid: Any

    @property
    def has_hooks(self) -> bool:
        autotuners = [layer for layer in self.layers if isinstance(layer, AutotuneLayer)]
        return any(config.pre_hook for layer in autotuners for config in layer.configs)

    def without_hooks(self) -> "Launch":
        """One that can be resolved with no effect on the arguments."""
        layers = (layer.without_hooks() if isinstance(layer, AutotuneLayer) else layer for layer in self.layers)
        return replace(self, layers=tuple(layers)) if self.has_hooks else self

    def resolve(self, settings: Settings, varying: frozenset[str] = frozenset()) -> Call:
        """Runs the wrappers in their order, hooks included, with these settings in place of a search."""
        recipe, keywords = Recipe(self.kernel, self.layers, settings, self.keywords), dict(self.keywords)
        grid, values = recipe.complete(keywords, self.grid)
        derived = dict(zip(recipe.derived_names, values, strict=True))
        return Call(self.kernel, keywords, recipe.knobs, grid, recipe.configs, derived, varying)


def signature_of(launch: Launch) -> Signature:
    kernel = launch.kernel
    constexprs = constexpr_names(kernel)
    varying = varying_integers(kernel)
    given = {name: value for name, value in launch.keywords.items() if name in kernel.arg_names}
    arguments: dict[str, Argument] = {}
    for name, value in leaves(given):
        parameter = name.partition(".")[0]
        if tensor_of(value) is not None:
            arguments[name] = _spec(value, launch)
        elif parameter not in constexprs and (isinstance(value, float) or parameter in varying):
            arguments[name] = AnyOf(type(value).__name__)
        else:
            arguments[name] = name_of(value)
    groups: dict[int, dict[str, int]] = {}
    for name, (storage, offset) in places(tensors(given)).items():
        groups.setdefault(storage, {})[name] = offset
    return Signature(
        arguments=arguments,
        options={name: plain(value) for name, value in launch.keywords.items() if name not in given},
        overlap=[group for group in groups.values() if len(group) > 1],
    )


def _spec(value: Any, launch: Launch) -> TensorSpec:
    tensor = tensor_of(value)
    assert tensor is not None
    is_descriptor = isinstance(value, TensorDescriptor)
    dtype = (value.base if is_descriptor else value).dtype
    if terms_of(launch.kernel):
        # Its sizes are in its source or among its integers, and its callers pass whatever view is at hand.
        return TensorSpec(str(dtype).removeprefix("torch."), (), ())
    shape, strides = (value.shape, value.strides) if is_descriptor else (tensor.shape, tensor.stride())
    return TensorSpec(
        str(dtype).removeprefix("torch."),
        tuple(map(int, shape)),
        tuple(map(int, strides)),
        value.padding if is_descriptor else None,
        tuple(value.block_shape) if is_descriptor and not launch.has_hooks else None,
        is_unaligned=bool(tensor.data_ptr() % ALIGNMENT),
        is_large=tensor.untyped_storage().nbytes() > LARGEST_BUFFER,
    )


class Variant:
    """Valid only for calls that have the facts of the one that it was made from."""

    def __init__(self, call: Call, target: Target | None, build: Callable[..., Any] = lower) -> None:
        """With no target, it is the kernel itself."""
        knobs, facts, self._twin = call.knobs, call.facts, call.kernel
        if target is not None:
            self._twin = with_compiler(call.kernel, lambda kernel: build(kernel, target, knobs, facts))

    def load(self, call: Call) -> Any:
        """Compiles, and loads the binary on the GPU, so that whatever can fail does so before a launch."""
        args, kwargs = call.spread
        compiled = self._twin.run(*args, grid=call.grid, warmup=True, **kwargs)
        compiled[call.grid]
        return compiled

    def run(self, call: Call) -> Any:
        args, kwargs = call.spread
        return self._twin.run(*args, grid=call.grid, warmup=False, **kwargs)
