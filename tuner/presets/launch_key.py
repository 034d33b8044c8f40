"""Quick keys for launches. Two launches with one key match the same entries, and Triton specialises them alike.

A key holds no size or seed, only where it lies among the entries' bounds. So a value that was never seen costs no more
than any other, and there are few keys.
"""

import bisect
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations
from typing import Any

import torch
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from lowtune.launch.arguments import ALIGNMENT
from lowtune.launch.call import LARGEST_BUFFER
from lowtune.launch.identity import name_of
from lowtune.launch.signature import LARGEST, Dimension, Signature, Size, sizes_of
from lowtune.lowering.triton_compat.functions import JITCallable, TensorWrapper, constexpr_names, varying_integers

SIMPLE = (int, float, str, type(None), tl.dtype, torch.dtype, JITCallable)
# Up to this many are tested one by one, and more by bisection.
FEW_PATTERNS = 4


class Cells:
    """Gives expressions whose values are equal for arguments that the same entries match."""

    def __init__(self, matches: Iterable[Signature], is_exact: bool = False) -> None:
        """With `is_exact`, each value has a cell of its own."""
        self._is_exact = is_exact
        # By argument, the sizes that some entry asks for.
        self._patterns: dict[str, set[tuple[Size, ...]]] = defaultdict(set)
        for name, value in (each for match in matches for each in match.arguments.items()):
            self._patterns[name].add(sizes_of(value))

    def of_integer(self, name: str, value: str, is_specialised: bool) -> str:
        """`value` is an expression too."""
        width = f"{-(2**31)} <= {value} < {2**31} or ({value} < {2**63},)"
        if not is_specialised:
            return width
        own = self.of_size(name, value)
        return value if self._is_exact else ", ".join([f"{value} == 1", f"not {value} % {ALIGNMENT}", width, *own])

    def of_size(self, name: str, value: str) -> list[str]:
        """For an integer on which no binary is specialised."""
        return _terms([each for each in self._patterns[name] if len(each) == 1], [value], "True")

    def of_tensor(self, name: str, shape: str, strides: str) -> str:
        terms, patterns = [], self._patterns[name]
        for rank in {len(each) // 2 for each in patterns}:
            sizes = [f"{each}[{axis}]" for each in (shape, strides) for axis in range(rank)]
            terms += _terms([each for each in patterns if len(each) == 2 * rank], sizes, f"len({shape}) == {rank}")
        return f"(*{shape}, *{strides})" if self._is_exact else ", ".join(terms) or "None"


def _terms(patterns: Sequence[tuple[Size, ...]], sizes: Sequence[str], guard: str) -> list[str]:
    """The sizes may be read only where the guard holds."""
    if len(patterns) <= FEW_PATTERNS:
        return [" and ".join([guard, *filter(None, map(_test, each, sizes))]) for each in patterns]
    terms = []
    for size, column in zip(sizes, zip(*patterns, strict=True), strict=True):
        ranges = {each if isinstance(each, Dimension) else Dimension(each, each) for each in column}
        cuts = sorted({cut for each in ranges for cut in (each.low, each.high + 1)})
        terms += [
            f"bisect({(*cuts,)}, {size})",
            *{f"not {size} % {each.divisor}" for each in ranges if each.divisor > 1},
        ]
    return [f"{guard} and ({', '.join(terms)},)"]


def _test(pattern: Size, size: str) -> str:
    if isinstance(pattern, int):
        return f"{size} == {pattern}"
    # Only an integer argument can be negative.
    is_open = size.endswith("]") and (pattern.low, pattern.high) == (0, LARGEST)
    bounds = [f"{pattern.low} <= {size} <= {pattern.high}"] * (not is_open)
    return " and ".join(bounds + [f"not {size} % {pattern.divisor}"] * (pattern.divisor > 1))


class LaunchKey:
    """Makes the keys for one way to call a kernel: which arguments are given, in which order, and of which types."""

    def __init__(
        self, kernel: Any, names: Sequence[str], values: Sequence[Any], cells: Cells, keyed: Collection[str] = ()
    ) -> None:
        """`keyed` names the arguments by which the author's autotuners tell launches apart."""
        self.fixed, self._free, self._cells = {*constexpr_names(kernel), *keyed}, varying_integers(kernel), cells
        self.fixed |= {name for name in names if name not in kernel.arg_names}
        self._functions: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self.names = tuple(names)
        self.tensor_names = [name for name, value in zip(names, values, strict=True) if isinstance(value, torch.Tensor)]
        self.is_flat = all(isinstance(value, (*SIMPLE, torch.Tensor)) for value in values)
        # Gives the key, and the addresses of the tensors in `tensor_names`.
        self.key = self._function(names, values) if self.is_flat else self._nested_key

    def _nested_key(self, values: tuple[Any, ...]) -> tuple[Any, tuple[int, ...]]:
        named = dict(zip(self.names, values, strict=True))
        # Their addresses come first.
        flat = {name: named.pop(name) for name in self.tensor_names}
        rest: list[Any] = []
        for name, value in named.items():
            _unpack(name, value, flat, rest)
        if (kinds := (*flat, *map(type, flat.values()))) not in self._functions:
            self._functions[kinds] = self._function([*flat], [*flat.values()])
        key, pointers = self._functions[kinds](flat.values())
        return (kinds, key, *rest), pointers[: len(self.tensor_names)]

    def _function(self, names: Sequence[str], values: Sequence[Any]) -> Callable[..., Any]:
        """Written out without loops, as Triton's own binder is: that takes a third of the time."""
        lines, terms, tensors = [f"[{', '.join(f'v{n}' for n in range(len(names)))}] = values"], [], []
        for n, (name, value) in enumerate(zip(names, values, strict=True)):
            parameter, cells = name.partition(".")[0], self._cells
            if isinstance(value, TensorDescriptor):
                terms += [cells.of_tensor(name, f"v{n}.shape", f"v{n}.strides"), f"(*v{n}.block_shape, v{n}.padding)"]
            elif isinstance(value, torch.Tensor):
                tensors.append(n)
                lines += [f"p{n} = v{n}.data_ptr()", f"storage = v{n}.untyped_storage()", f"shape{n} = v{n}.shape"]
                lines += [f"start{n} = storage.data_ptr()", f"size{n} = storage.nbytes()"]
                lines += [f"end{n} = start{n} + size{n}", f"strides{n} = v{n}.stride()"]
                terms += [f"v{n}.dtype", f"v{n}.is_cuda", cells.of_tensor(name, f"shape{n}", f"strides{n}")]
                terms += [f"p{n} & {ALIGNMENT - 1}", f"size{n} > {LARGEST_BUFFER}"]
            elif type(value) is int and parameter not in self.fixed:
                # Triton specialises a tuple's members whatever the author says.
                terms.append(cells.of_integer(name, f"v{n}", name not in self._free))
            elif parameter in self.fixed or not isinstance(value, float):
                terms.append(f"v{n}")
        terms += [f"start{a} < end{b} and start{b} < end{a} and (p{b} - p{a},)" for a, b in combinations(tensors, 2)]
        lines += [f"return ({''.join(f'{term}, ' for term in terms)}), ({''.join(f'p{n}, ' for n in tensors)})"]
        scope: dict[str, Callable[..., Any]] = {"bisect": bisect.bisect}
        exec("\n    ".join(["def key(values):", *lines]), scope)
        return scope["key"]


def picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], Any]:
    """`itemgetter` gives a tuple only for two or more positions, or for a slice."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1 or None) if positions else slice(0))


def _unpack(name: str, value: Any, flat: dict[str, Any], rest: list[Any]) -> None:
    """`flat` gets the leaves, by their names in a signature."""
    rest.append(type(value))
    if isinstance(value, tuple):
        rest.append(len(value))
        for index, member in enumerate(value):
            _unpack(f"{name}.{index}", member, flat, rest)
    elif isinstance(value, TensorDescriptor):
        flat[name] = value
        _unpack(f"{name}.base", value.base, flat, rest)
    elif isinstance(value, TensorWrapper):
        rest.append(value.dtype)
        _unpack(name, value.base, flat, rest)
    elif isinstance(value, (*SIMPLE, torch.Tensor)):
        flat[name] = value
    else:
        rest.append(name_of(value))


def binder(
    names: Sequence[str], positions: Sequence[int], constants: tuple[Any, ...]
) -> Callable[[Any], dict[str, Any]]:
    """Gives the arguments by name, as a grid takes them. A negative position is among the constants."""
    items = (
        f"{name!r}: {'values' if at >= 0 else 'constants'}[{at}]" for name, at in zip(names, positions, strict=True)
    )
    bind: Callable[[Any], dict[str, Any]] = eval(f"lambda values: {{{', '.join(items)}}}", {"constants": constants})
    return bind
