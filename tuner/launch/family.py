"""A family is a kernel's launches that differ only in their sizes and integers. It is tuned once."""

import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lowtune.launch.call import Launch
from lowtune.launch.settings import Plain
from lowtune.launch.signature import Argument, Signature, TensorSpec, sizes_of, with_sizes
from lowtune.launch.wrappers import AutotuneLayer, config_values
from lowtune.lowering.launch_plan import Grid
from lowtune.lowering.triton_compat.functions import constexpr_names
from lowtune.lowering.triton_compat.generated import terms_of

# With more widths than this, a family's width is a length like any other.
MAX_WIDTHS = 3


@dataclass(frozen=True)
class Outline:
    """A launch without its data, as it is under the first config of each autotuner."""

    signature: Signature
    constexprs: Collection[str]
    layers: int
    configs: Sequence[Mapping[str, Plain]] = ()
    derived: Mapping[str, Plain] | None = None
    grid: Grid | None = None
    # The integers that a generator declares to be sizes.
    extents: Sequence[str] = ()

    @classmethod
    def of(cls, launch: Launch, signature: Signature) -> "Outline":
        extents = terms["sizes"] if (terms := terms_of(launch.kernel)) else ()
        bare = cls(signature, constexpr_names(launch.kernel), len(launch.layers), extents=extents)
        layers = [AutotuneLayer(one.configs[:1]) if isinstance(one, AutotuneLayer) else one for one in launch.layers]
        try:
            call = replace(launch, layers=tuple(layers)).without_hooks().resolve({})
        except Exception:
            # They may have an answer only for another config, or after its hook.
            return bare
        return replace(bare, configs=[*map(config_values, call.configs)], derived=call.derived, grid=call.grid)

    @property
    def integers(self) -> dict[str, int]:
        """The arguments that are plain integers."""
        named = self.signature.arguments.items()
        return {name: value for name, value in named if type(value) is int and not self.is_constexpr(name)}

    @property
    def sizes(self) -> tuple[int, ...]:
        """The tensors' shapes, the extents and the grid. All of a family have equally many."""
        specs = (each for each in self.signature.arguments.values() if isinstance(each, TensorSpec))
        sizes = *(size for spec in specs for size in spec.shape), *map(self.signature.arguments.get, self.extents)
        return *(size for size in sizes if isinstance(size, int)), *(self.grid or (1, 1, 1))

    @property
    def widths(self) -> tuple[int, ...]:
        """Of the rows of its float matrices."""
        specs = (each for each in self.signature.arguments.values() if isinstance(each, TensorSpec))
        lasts = (spec.shape[-1] for spec in specs if len(spec.shape) > 1 and "float" in spec.dtype)
        return tuple(size for size in lasts if isinstance(size, int))

    @property
    def elements(self) -> int:
        if self.extents:
            return math.prod(self.sizes[:-3])
        specs = (each for each in self.signature.arguments.values() if isinstance(each, TensorSpec))
        return sum(math.prod(size for size in spec.shape if isinstance(size, int)) for spec in specs)

    def is_constexpr(self, name: str) -> bool:
        return name.partition(".")[0] in self.constexprs

    def is_share(self, name: str) -> bool:
        """Whether a constexpr is a tensor's length, or each program's share of one. A tile may be that too."""
        value, sizes = self.signature.arguments.get(name), self.sizes
        shares = (-(-size // programs) for size in sizes[:-3] for programs in (1, *sizes[-3:]) if programs)
        return type(value) is int and value in shares

    @property
    def size_constexprs(self) -> set[str]:
        """The shares that can be no tile, since they are no power of two."""
        named = ((name, value) for name, value in self.signature.arguments.items() if self.is_constexpr(name))
        return {name for name, value in named if type(value) is int and value & (value - 1) and self.is_share(name)}

    def identity(self, integer: Callable[[int], object] = int) -> str:
        """Equal for launches that differ only in their data and floats, and in what `integer` leaves out."""
        integers = {name: integer(value) for name, value in self.integers.items()}
        return self._text(self.signature.arguments | integers, self.derived, self.grid)

    def family(self, by_storage: bool, known_sizes: Collection[str] = ()) -> str:
        """`by_storage` keeps apart storages of over 2 GiB, for which AMD's compiler makes other code.

        `known_sizes` are constexprs that the kernel's other launches have shown to be sizes.
        """
        sizes = self.size_constexprs | {name for name in known_sizes if self.is_share(name)}

        def form(name: str, value: Argument) -> object:
            if self.is_constexpr(name) and name not in sizes:
                return value
            blank = with_sizes(value, [0] * len(sizes_of(value)))
            if isinstance(value, TensorSpec) and isinstance(blank, TensorSpec):
                # A transposed matrix is accessed in another way.
                is_transposed = len(value.shape) > 1 and value.strides[-1] != 1 and value.shape[-1] != 1
                return blank if by_storage else replace(blank, is_large=None), is_transposed
            return type(value), blank

        derived = {
            name: type(value) if type(value) is bool or (type(value) is int and not self.is_constexpr(name)) else value
            for name, value in (self.derived or {}).items()
        }
        return self._text({name: form(name, value) for name, value in self.signature.arguments.items()}, derived)

    def _text(self, *parts: Any) -> str:
        return json.dumps(
            [self.signature.options, self.signature.overlap, self.layers, self.configs, *parts], default=repr
        )


def distance(first: Sequence[float], second: Sequence[float]) -> float:
    """The largest ratio between two launches' sizes."""
    return math.exp(max(abs(math.log(max(a, 1) / max(b, 1))) for a, b in zip(first, second, strict=True)))
