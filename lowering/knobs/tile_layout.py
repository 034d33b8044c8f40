"""What the knobs that change the layout of loads and stores have in common."""

from abc import abstractmethod
from collections.abc import Sequence

from lowtune.lowering.analysis.accesses import arguments_of, at_stage, find_accesses
from lowtune.lowering.analysis.hazards import aliasing_hazard, layout_hazard
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir import Module
from lowtune.lowering.ir_types import TensorType
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.layouts import layout_text, pointer_tile, relayout
from lowtune.lowering.pipeline import Pipeline, Rewrite
from lowtune.lowering.site import Site


class TileLayoutKnob(ScopedKnob):
    """Edits the blocked layouts that `coalesce` chose. Triton's later passes carry the change through the kernel."""

    @abstractmethod
    def values_for(self, tiles: list[TensorType], site: Site) -> Sequence[KnobValue]:
        """What is worth trying on these tiles of pointers."""

    @abstractmethod
    def changed(self, layout: str, tile: TensorType, value: KnobValue) -> str:
        """The blocked layout under the value."""

    def scopes(self, site: Site) -> Sequence[str]:
        return arguments_of(site, (a for a in find_accesses(site) if a.is_tiled and a.op.name != "tt.atomic_rmw"))

    def offer(self, site: Site) -> Sequence[KnobValue]:
        tiles = [tile for op in site.ttir.find("tt.load", "tt.store") if (tile := pointer_tile(op))]
        if not tiles:
            raise KnobRefused("the kernel loads and stores no tile of pointers")
        return self.values_for(tiles, site)

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        own = [access for access in find_accesses(site) if scope in access.arguments]
        for hazard in (aliasing_hazard(site, scope), *(layout_hazard(site, access) for access in own)):
            if hazard:
                raise KnobRefused(hazard)
        return self.values_for([tile for access in own if (tile := pointer_tile(access.op))], site)

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        def change_layouts(module: Module) -> None:
            staged = at_stage(site, module)
            accesses = {access.op: access for access in find_accesses(staged)}
            held = {op for op, access in accesses.items() if layout_hazard(staged, access)}
            # A callee's own accesses follow the kernel-wide value, unless it shares storage with its caller.
            in_callees = AUTO if any(op.name in ("tt.load", "tt.store") for op in held) else choice.wide
            for op in module.find("tt.load", "tt.store"):
                value = choice.of(accesses[op].arguments) if op in accesses else in_callees
                if value != AUTO and op not in held and (tile := pointer_tile(op)):
                    old = layout_text(module, tile.layout)
                    if old.startswith("#ttg.blocked") and (new := self.changed(old, tile, value)) != old:
                        relayout(module, op, new)

        pipeline.ttgir.append(Rewrite("coalesce", change_layouts))
