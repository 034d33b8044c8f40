"""What a launch passes to each parameter of a binary's TTIR."""

from lowtune.launch.arguments import leaves
from lowtune.lowering.internals import specialize
from lowtune.lowering.lower import site_of
from lowtune.lowering.site import GRID_AXIS
from lowtune.lowering.targets import TARGETS


def bound(binary, call, arch):
    """The binary's site, and for each parameter its descriptor, address or number."""
    target = TARGETS[arch]
    site = site_of(binary, specialize(call.kernel, target, (), call.keywords), target, call.facts)
    given, kernel, axes, passed = dict(leaves(call.arguments)), site.ttir.kernel, iter(call.grid), {}
    filled = iter(binary.filler(call.grid, [*call.arguments.values()]) if hasattr(binary, "filler") else ())
    for value in kernel.regions[0].arguments:
        if site.ttir.argument_type(value).startswith("!tt.tensordesc"):
            passed[value] = next(filled)
        elif f"{value.name}: i32 {{{GRID_AXIS}" in kernel.text:
            passed[value] = next(axes)
        else:
            argument = given.get(site.argument_names.get(value), 0)
            passed[value] = argument.data_ptr() if hasattr(argument, "data_ptr") else argument
    return site, passed
