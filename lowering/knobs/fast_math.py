"""Replaces float32 functions with the hardware's approximations.

libdevice.exp(x)     ->    exp2(x * log2(e))
log(x)               ->    approximate_log2(x) * ln(2)
x / y                ->    x * approximate_reciprocal(y)
sqrt_rn(x)           ->    approximate_sqrt(x)
libdevice.tanh(x)    ->    approximate_tanh(x), or on AMD 1 - 2 / (exp(2 * x) + 1)
"""

import math
from collections.abc import Sequence

from lowtune.lowering.analysis.approximations import approximable
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import Value
from lowtune.lowering.ir.signatures import type_of
from lowtune.lowering.ir.tile_builder import TileBuilder
from lowtune.lowering.knob import Knob, KnobValue
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target

LOG2_E = math.log2(math.e)
# Below this, x is within 2^-13 of tanh(x), and the formula would cancel.
SMALL_TANH = 2.0**-6


class FastMath(Knob):
    """Whether float32 exp, log, tanh, division and roots are approximated. It changes results, by a stated error."""

    name = "fast_math"
    accepted = ("on", "off")
    phase = Phase.ARITHMETIC

    def withheld(self, value: KnobValue, target: Target) -> str | None:
        return "it makes results less precise"

    def offer(self, site: Site) -> Sequence[KnobValue]:
        if not approximable(site):
            raise KnobRefused("it has no exact float32 function to approximate, or integers or branches depend on each")
        return ("on",)

    def steer(self, value: KnobValue, site: Site, pipeline: Pipeline) -> None:
        def approximate_all(module: Module) -> None:
            for op, function in approximable(site.at(module)).items():
                build = TileBuilder(module, op)
                op.replace_by(_approximate(build, site.target.vendor == "amd", function, *op.operands))

        if value == "on":
            pipeline.add(self.phase, approximate_all)


def _approximate(build: TileBuilder, is_amd: bool, function: str, x: Value, *others: Value) -> Value:
    match function:
        case "exp":
            return build.apply("math.exp2", build.apply("arith.mulf", x, LOG2_E))
        case "log":
            return build.apply("arith.mulf", _approximate(build, is_amd, "log2", x), 1 / LOG2_E)
        case "log2":
            return build.call("llvm.amdgcn.log.f32" if is_amd else "__nv_fast_log2f", x)
        case "div" if is_amd:
            return build.apply("arith.mulf", x, build.call("llvm.amdgcn.rcp.f32", *others))
        case "div":
            return build.call("__nv_fast_fdividef", x, *others)
        case "tanh" if is_amd:
            power = build.apply("math.exp2", build.apply("arith.mulf", x, 2 * LOG2_E))
            share = _approximate(
                build, is_amd, "div", build.number(type_of(x), -2), build.apply("arith.addf", power, 1)
            )
            is_small = build.compare("olt", build.apply("math.absf", x), SMALL_TANH)
            return build.select(is_small, x, build.apply("arith.addf", share, 1))
        case "tanh":
            return build.ptx("tanh.approx.f32", x)
    return build.apply(f"math.{function}", x)
