"""One of Inductor's autotuners as the rest of lowtune sees a kernel: a JIT function, its configs and its grid."""

import functools
import itertools
import math
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch._inductor.runtime import hints, triton_heuristics

from lowtune.frontends.intercepted import Intercepted
from lowtune.launch.arguments import tensor_of
from lowtune.launch.call import Launch
from lowtune.launch.identity import source_hash
from lowtune.launch.settings import Plain
from lowtune.launch.wrappers import AutotuneLayer, config_values
from lowtune.lowering.triton_compat.functions import by_name, compiled_source, constexpr_names
from lowtune.lowering.triton_compat.generated import Terms, option_names, with_terms

# Each block, with its axis.
BLOCKS = {"XBLOCK": "x", "YBLOCK": "y", "ZBLOCK": "z", "R0_BLOCK": "r0_", "R1_BLOCK": "r1_"}
REDUCTIONS = ("REDUCTION", "PERSISTENT_REDUCTION", "SPLIT_SCAN")
# Of a name, before its hash.
NAME_LENGTH = 40
LEAST_MATMUL_BLOCK = 16


class GraphKernel:
    def __init__(self, autotuner: Any, args: tuple[Any, ...]) -> None:
        """`args` are those of a launch. It raises whatever a change in torch makes it raise."""
        # The autotuner holds this object, through its `run`.
        self._autotuner, self._meta = weakref.proxy(autotuner), autotuner.inductor_meta
        # An autotuner that came from a compile process or from a cache has lost its function.
        function = autotuner.fn if autotuner.fn.fn else autotuner._reload_kernel().fn
        self.own_name, self.device = function.__name__, autotuner.device_props.index or 0
        self._kind, self.configs = autotuner.heuristic_type.name, self._listed_configs()
        first, declared = self.configs[0], constexpr_names(function)
        compiled = autotuner._create_compile_meta(first)
        self._keywords = self._options(compiled) | {
            name: value
            for name, value in compiled["constants"].items()
            if name in declared and name not in first.all_kwargs()
        }
        self._extras: Sequence[str] = self._meta.get("extra_launcher_args", ())
        # What a launch passes: the kernel's other arguments, and then sizes for the grid.
        self.names = [*(name for name in function.arg_names if name not in declared), *self._extras]
        if len(args) != len(self.names):
            raise TypeError(f"{self.own_name} gets {len(args)} arguments for {len(self.names)} parameters")
        # They are the same at every launch. A tensor's place comes with the bytes of its elements.
        self.kinds, found = [*map(type, args)], enumerate(map(tensor_of, args))
        self.tensor_places = {place: tensor.element_size() for place, tensor in found if tensor is not None}
        terms = self._terms(compiled, declared, compiled_source(function))
        self.kernel = with_terms(function, self.own_name, terms)
        if terms["is_generated"]:
            stem = re.sub(r"_\d+$", "", self.own_name)
            terms["operators"] = operators_in(stem)
            stems = [*itertools.accumulate([stem.partition("_fused")[0], *terms["operators"]], "{}_{}".format)]
            # The first operator is cut rather than left out.
            fitting = [stems[:2][-1][:NAME_LENGTH], *(each for each in stems[2:] if len(each) <= NAME_LENGTH)]
            short = fitting[-1].rstrip("_")
            self.kernel = with_terms(function, f"{short}_{source_hash(self.kernel)[:6]}", terms)

    @property
    def refusal(self) -> str | None:
        """Why it is left as it is."""
        if self._meta["grid_type"] == "CooperativeReductionGrid":
            return "the programs of a cooperative reduction wait for each other, so those kernels are left alone"
        if any(issubclass(kind, tuple) for kind in self.kinds):
            return "a kernel that takes a tuple is left alone inside a compiled graph"
        if self._meta.get("host_tma_descriptor_args"):
            return "kernels whose descriptors Inductor makes on the host are left alone"
        if self._meta.get("strict_sum_rblock"):
            return "Inductor's strict numerics fix the order of sums, so reductions are left alone"
        if self._meta.get("deterministic") and (self._kind in REDUCTIONS or self._meta.get("num_reduction")):
            return "Inductor's deterministic mode fixes the order of sums, so reductions are left alone"
        return None

    @property
    def is_settled(self) -> bool:
        """False while a launch would first benchmark configs."""
        launchers, descends = self._autotuner.launchers, self._meta.get("coordinate_descent_tuning")
        return len(launchers) == 1 and (not descends or getattr(launchers[0].config, "found_by_coordesc", False))

    @property
    def zeroes_first(self) -> bool:
        """Whether the next launch would zero some arguments, as a user's autotuner does after its benchmarks."""
        return bool(self._autotuner.reset_to_zero_arg_names) and len(self._autotuner.launchers) > 1

    def pick(self) -> Any:
        """The config that Inductor runs, or its first if it has not chosen."""
        launchers = self._autotuner.launchers
        return _plain(launchers[0].config) if len(launchers) == 1 else self.configs[0]

    def all_configs(self) -> list[Any]:
        pick = self.pick()
        is_listed = any(each.all_kwargs() == pick.all_kwargs() for each in self.configs)
        return self.configs if is_listed else [*self.configs, pick]

    def launch(self, args: tuple[Any, ...]) -> Launch:
        passed = dict(zip(self.names, args, strict=True))
        grid = self._grid_function(*(passed.pop(name) for name in self._extras))
        keywords = by_name(self.kernel, (), passed | self._keywords)
        return Launch(self.kernel, (AutotuneLayer(self.all_configs()),), keywords, grid)

    def grid_lines(self, values: Mapping[str, Any]) -> list[str]:
        """Inductor's own Python for a config's grid. It reads `names`, and its last line is the three sizes."""
        if self._meta["grid_type"] == "PrecomputedGrid":
            # The user's grid saw the constexprs, and no option.
            listed = (each["config"] for each in self._meta["precomputed_grids"])
            names = self.kernel.arg_names
            values = next(each for each in listed if all(values[n] == each[n] for n in each if n in names))
        grid = triton_heuristics.GridExpr.from_meta(self._meta, dict(values))
        return [*grid.prefix, f"{grid.x_grid}, {grid.y_grid}, {grid.z_grid}"]

    @functools.cached_property
    def _grid_function(self) -> Callable[..., Any]:
        """Takes the extra arguments, and gives a grid function that needs nothing of Inductor's."""
        lines, first = [], self.configs[0].kwargs
        if self._kind == "USER_AUTOTUNE":
            # There is a grid only for each of the user's configs.
            for config in self.configs:
                *steps, sizes = self.grid_lines(config.kwargs)
                tests = [
                    f"meta[{n!r}] == {value!r}" for n, value in config.kwargs.items() if n in self.kernel.arg_names
                ]
                lines += [f"if {' and '.join(tests or ['True'])}:", *(f"    {s}" for s in (*steps, f"return {sizes}"))]
        else:
            # Inductor checks the values of these, and no such grid depends on them.
            checked = {"XBLOCK", "RSPLIT_SIZE"} if "RSPLIT_SIZE" in first or self._kind == "SPLIT_SCAN" else set()
            *steps, sizes = self.grid_lines(
                first | {n: n for n in first.keys() - checked if n in self.kernel.arg_names}
            )
            lines += [*steps, f"return {sizes}"]
        read = (name for name in self.kernel.arg_names if re.search(rf"(?<!')\b{name}\b", " ".join(lines)))
        body = [*(f"{name} = meta[{name!r}]" for name in read), *lines, "raise LookupError('Inductor has no grid')"]
        scope: dict[str, Any] = {}
        head = f"def with_extras({', '.join(self._extras)}):\n    def grid(meta):"
        exec("\n        ".join([head, *body]) + "\n    return grid", scope)
        function: Callable[..., Any] = scope["with_extras"]
        return function

    def _listed_configs(self) -> list[Any]:
        # With a warm cache, the autotuner keeps only its winner.
        if grids := self._meta.get("precomputed_grids"):
            return [_plain(triton_heuristics.config_from_dict(each["config"])) for each in grids]
        autotuner = self._autotuner
        return [*map(_plain, [each.config for each in autotuner.compile_results] or autotuner.configs)]

    def _options(self, compiled: dict[str, Any]) -> dict[str, Any]:
        first, device = self.configs[0], self._autotuner.device_props
        known = option_names(device.type, device.cc, device.warp_size or 32) - first.all_kwargs().keys()
        options = self._autotuner._create_compile_options(first, compiled)
        return {name: value for name, value in options.items() if name in known}

    def _terms(self, compiled: dict[str, Any], declared: set[str], source: str) -> Terms:
        is_generated, free = self._kind != "USER_AUTOTUNE", self._free_values(source)
        size_hints = self._autotuner.size_hints or {}
        is_persistent = self._kind == "PERSISTENT_REDUCTION"
        return Terms(
            signature={name: kind for name, kind in compiled["signature"].items() if name not in declared},
            attributes=dict(compiled["configs"][0]),
            constants={name: value for name, value in compiled["constants"].items() if name in self.names},
            # Which grids a user's autotuner has precomputed is no part of the kernel.
            flavour=f"{self._meta['grid_type'] * is_generated} {bool(self._meta.get('deterministic'))}",
            is_generated=is_generated,
            free=free,
            sizes=[name for name in self.names if is_generated and re.fullmatch(r"\w+numel|ks\d+", name)],
            extents={name: f"{BLOCKS[name]}numel" for name in free if name in BLOCKS},
            depth=size_hints.get("r0_", 1) * size_hints.get("r1_", 1) if is_persistent else 1,
        )

    def _free_values(self, source: str) -> dict[str, list[int]]:
        meta, autotuner, own = self._meta, self._autotuner, self.configs[0].kwargs
        if self._kind not in ("POINTWISE", *REDUCTIONS) or "Combo" in meta["grid_type"]:
            return {}
        least = {"XBLOCK": meta.get("min_xblock"), "R0_BLOCK": meta.get("min_rblock")}
        free = {"NUM_STAGES": [1, 2, 3, 4]} if {"RSPLIT_SIZE", "NUM_STAGES"} <= own.keys() else {}
        for name in (name for name in BLOCKS if name in own):
            lows = [least.get(name), meta.get("tma_min_block_sizes", {}).get(name), 1]
            lows.append(LEAST_MATMUL_BLOCK * bool(autotuner.triton_meta.get("native_matmul")))
            # Masks are dropped for multiples of the largest block, and for an extent of 1.
            high = 1 if autotuner.size_hints.get(BLOCKS[name]) == 1 else hints.TRITON_MAX_BLOCK[BLOCKS[name].upper()]
            if self._kind == "SPLIT_SCAN":
                # Its workspace is sized for the least block.
                lows.append(meta.get("min_split_scan_rblock", 256))
            values = [2**power for power in range(high.bit_length()) if 2**power >= max(filter(None, lows))]
            if name == "XBLOCK" and "RSPLIT_SIZE" in own:
                # Its sum over rows has no mask, so a block must hold no row past the end.
                rows = re.search(r"^ +xnumel = (\d+)$", source, re.MULTILINE)
                values = [value for value in values if rows and not math.gcd(int(rows[1]), own["RSPLIT_SIZE"]) % value]
            free[name] = values
        is_fixed = {"ZBLOCK": autotuner.triton_meta.get("native_matmul"), "XBLOCK": self._kind == "SPLIT_SCAN"}
        return {name: values for name, values in free.items() if values and not is_fixed.get(name)}


@dataclass(frozen=True)
class GraphIntercepted(Intercepted):
    @property
    def _graph(self) -> GraphKernel:
        graph: GraphKernel = self.launched.graph
        return graph

    def launch(self) -> Launch:
        return self._graph.launch(self.args)

    def surviving_configs(self) -> list[tuple[Any, list[Any]]]:
        return [(self._graph, self._graph.all_configs())]

    def picks(self) -> dict[str, Plain]:
        return config_values(self._graph.pick())


def operators_in(name: str) -> list[str]:
    """Inductor joins their names with underscores, which they also contain."""
    words, found = name.partition("_fused_")[2].split("_"), []
    while any(words):
        joined = ("_".join(words[:count]) for count in range(len(words), 0, -1))
        known = (each for each in joined if any(hasattr(space, each) for space in (torch.ops.aten, torch.ops.prims)))
        found.append(next((each for each in known if each and not each.endswith("_")), words[0]))
        words = words[found[-1].count("_") + 1 :]
    return [*filter(None, found)]


def _plain(config: Any) -> Any:
    """Inductor's are of a class of its own, and it honours no other field."""
    return triton.Config(dict(config.kwargs), num_warps=config.num_warps, num_stages=config.num_stages)
