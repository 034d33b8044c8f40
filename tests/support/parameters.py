"""What a launch passes to each parameter of a binary's TTIR."""

from lowtune.launch.arguments import leaves
from lowtune.lowering.lower import site_of
from lowtune.lowering.targets import TARGETS
from lowtune.lowering.triton_compat.compiling import specialize


def bound(binary, call, arch, added=None):
    """The binary's site, and for each parameter its descriptor, address or number. `added` replaces the planner's."""
    target = TARGETS[arch]
    site = site_of(binary, specialize(call.kernel, target, (), call.keywords), target, call.facts)
    given, passed = dict(leaves(call.arguments)), {}
    added = iter(planned(binary, call)[1] if added is None else added)
    for value in site.module.kernel.parameters:
        if any(value.hint(f"tt.{key}") is not None for key in ("describes", "grid_axis", "workspace")):
            passed[value] = next(added)
        else:
            argument = given.get(site.argument_names.get(value), 0)
            passed[value] = argument.data_ptr() if hasattr(argument, "data_ptr") else argument
    return site, passed


def planned(binary, call):
    """The grid that is launched, and the arguments that are added."""
    return binary.planner(call.grid, [*call.arguments.values()]) if hasattr(binary, "planner") else (call.grid, ())
