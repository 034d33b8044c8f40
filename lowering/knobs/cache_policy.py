"""Cache policies for loads and stores.

tt.load %p    ->    tt.load %p cacheModifier = cg evictionPolicy = evict_normal
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from lowtune.lowering.analysis.accesses import Access, arguments_of, find_accesses, may_overlap
from lowtune.lowering.analysis.dataflow import ATOMICS
from lowtune.lowering.analysis.hazards import programs_wait
from lowtune.lowering.errors import KnobRefused
from lowtune.lowering.ir.module import Module
from lowtune.lowering.ir.ops import CachePolicy
from lowtune.lowering.knob import AUTO, Choice, KnobValue, ScopedKnob
from lowtune.lowering.pipeline import Phase, Pipeline
from lowtune.lowering.site import Site
from lowtune.lowering.targets import Target
from lowtune.lowering.triton_compat.functions import POLICY_IS_ATTRIBUTE


@dataclass(frozen=True)
class Policy:
    """Triton's two attributes.

    Triton cannot express some of PTX's qualifiers. Such a policy travels as a pair of attributes
    that ptxas would reject, so that no author uses it, and is replaced in the LLVM IR.
    """

    modifier: str = "none"
    eviction: str = "evict_normal"
    qualifier: str | None = None
    on_amd: bool = False

    @property
    def attributes(self) -> CachePolicy:
        return CachePolicy(self.modifier, self.eviction)


class CacheKnob(ScopedKnob):
    operation: ClassVar[str]
    # Likeliest first.
    policies: ClassVar[dict[str, Policy]]

    @abstractmethod
    def policy_for(self, value: str, access: Access, site: Site) -> Policy | None:
        """None where the value is not safe for this access, or means nothing for it."""

    def lacking_value(self, value: KnobValue, target: Target) -> str | None:
        on_amd = [name for name, policy in self.policies.items() if policy.on_amd]
        is_missing = target.vendor == "amd" and value in self.policies and value not in on_amd
        return f"AMD GPUs have no {value}; choose from {', '.join(on_amd)}" if is_missing else None

    def withheld(self, value: KnobValue, target: Target) -> str | None:
        # On an H100, the lines that it left moved the baseline's later times by up to 4%.
        if value == "evict_last":
            return "evict_last keeps lines in L2 from one timing to the next"
        return super().withheld(value, target)

    def scopes(self, site: Site) -> Sequence[str]:
        names = arguments_of(site, (access for access in find_accesses(site) if access.op.name == self.operation))
        if not names:
            raise KnobRefused(f"the kernel has no plain {self.operation[3:]} through a pointer argument")
        return names

    def offer_for(self, scope: str, site: Site) -> Sequence[KnobValue]:
        accesses = self._accesses(site, scope)
        reasons = [_held(site, access) for access in accesses]
        if all(reasons):
            raise KnobRefused(reasons[0])
        return [
            value
            for value in map(str, self.accepted)
            if value != "normal" and any(self._usable(value, access, site) for access in accesses)
        ]

    def steer_each(self, choice: Choice, site: Site, pipeline: Pipeline) -> None:
        wanted = [(scope, value, self.offer_for(scope, site)) for scope, value in choice.scoped.items()]
        for scope, value, offered in [*wanted, ("this kernel", choice.wide, self.offer(site))]:
            if value not in (*offered, "normal", AUTO):
                choices = ", ".join(map(str, offered))
                raise KnobRefused(f"{value} does not suit {scope} on {site.target.arch}; choose from {choices}")
        chosen = {
            access.op: policy
            for access in find_accesses(site)
            if access.op.name == self.operation
            and (policy := self._usable(str(choice.of(access.arguments)), access, site))
        }
        markers = {policy for policy in chosen.values() if policy.qualifier}

        def mark(_: Module) -> None:
            for op, policy in chosen.items():
                op.set_cache_policy(policy.attributes, POLICY_IS_ATTRIBUTE)

        def unmark_copies(module: Module) -> None:
            """An asynchronous copy has no such qualifiers, and would take the marker at its word."""
            for copy in module.find("ttg.async_copy_global_to_local"):
                if any(copy.cache_policy == policy.attributes for policy in markers):
                    copy.set_cache_policy(CachePolicy(), POLICY_IS_ATTRIBUTE)

        def qualify(llir: str) -> str:
            instruction = "ld" if self.operation == "tt.load" else "st"
            for policy in markers:
                marker = rf"{instruction}\.global\.{policy.modifier}\.L1::{policy.eviction}(?:\.L2::cache_hint)?"
                # The last operand is the L2 policy that came with the marker.
                pattern = marker + r"([^;]*?[\]}])(?:, \$\d+)?;"
                llir = re.sub(pattern, rf"{instruction}.global.{policy.qualifier}\1;", llir)
            return llir

        if chosen:
            pipeline.add(self.phase, mark)
        if markers:
            pipeline.add(Phase.BARRIERS, unmark_copies)
            pipeline.llir.append(qualify)

    def _accesses(self, site: Site, scope: str) -> list[Access]:
        return [each for each in find_accesses(site) if each.op.name == self.operation and scope in each.arguments]

    def _usable(self, value: str, access: Access, site: Site) -> Policy | None:
        policy = None if value in (AUTO, "normal") or _held(site, access) else self.policy_for(value, access, site)
        return policy if policy and (policy.on_amd or site.target.vendor == "nvidia") else None


class LoadCache(CacheKnob):
    """The cache policy of loads.

    `evict_first` and `evict_last` rank lines in L1 and L2, and `l1_evict_last` in L1 alone.
    `two_pass` keeps an argument's lines in L1, and lets its last load evict them. `cg` and `no_allocate` keep lines out
    of L1. `prefetch` has L2 fetch 256 bytes at a time. `read_only` takes the non-coherent path.
    `normal` exempts an argument from the kernel-wide value. AMD has only `cg`.
    """

    name = "load_cache"
    is_minor = True
    never_won = ("cg",)
    keeps_shared_memory = True
    operation = "tt.load"
    policies: ClassVar = {
        "two_pass": Policy(),
        "evict_last": Policy(eviction="evict_last"),
        "evict_first": Policy(eviction="evict_first"),
        "l1_evict_last": Policy("cg", "evict_last", "L1::evict_last"),
        "no_allocate": Policy("cg", "evict_first", "L1::no_allocate"),
        "prefetch": Policy("ca", "evict_last", "L2::256B"),
        "read_only": Policy("ca", "evict_first", "nc"),
        "cg": Policy("cg", on_amd=True),
    }
    accepted = (*policies, "normal")

    def policy_for(self, value: str, access: Access, site: Site) -> Policy | None:
        accesses = find_accesses(site)
        if value == "two_pass":
            loads = [each for each in accesses if each.op.name == "tt.load" and each.arguments == access.arguments]
            if len(loads) == 1:
                return None
            value = "evict_first" if access is loads[-1] else "l1_evict_last"
        if value == "read_only":
            # A kernel that synchronises may read what another kernel, or another GPU, is writing.
            signals = site.module.find(*ATOMICS, "tt.elementwise_inline_asm") or site.options.get("launch_pdl")
            if signals or programs_wait(site) or any(a.writes and may_overlap(site, access, a) for a in accesses):
                return None
        return self.policies[value]


class StoreCache(CacheKnob):
    """The cache policy of stores.

    `no_allocate` and `cg` keep lines out of L1. `evict_first` and `evict_last` rank them in L1 and
    L2. `cs` streams, and `wt` writes through. `normal` exempts an argument from the kernel-wide
    value. AMD has only `cs` and `wt`.
    """

    name = "store_cache"
    is_minor = True
    never_won = ("cg", "wt")
    keeps_shared_memory = True
    operation = "tt.store"
    policies: ClassVar = {
        "no_allocate": Policy("cg", "evict_first", "L1::no_allocate"),
        "evict_first": Policy(eviction="evict_first"),
        "cs": Policy("cs", on_amd=True),
        "evict_last": Policy(eviction="evict_last"),
        "cg": Policy("cg"),
        "wt": Policy("wt", on_amd=True),
    }
    accepted = (*policies, "normal")

    def policy_for(self, value: str, access: Access, site: Site) -> Policy | None:
        return self.policies[value]


def _held(site: Site, access: Access) -> str | None:
    """Why the access keeps the policy that it has."""
    if access.op.cache_policy or access.op.is_volatile:
        return f"the author chose how {access.label} is cached"
    others = (other for other in find_accesses(site) if other is not access and (other.writes or access.writes))
    if programs_wait(site) and any(may_overlap(site, access, other) for other in others):
        return f"programs wait for each other, and share {access.label}"
    return None
