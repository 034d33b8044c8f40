"""A binary's instructions, as SASS or AMDGCN: their kinds, and the loops that they lie in."""

import re
from collections import Counter
from collections.abc import Iterable

# A kind of instruction, and how it starts in SASS or AMDGCN. The first match counts.
_KINDS = {
    "matrix": r"[HIQB]G?MMA|DMMA|UTC\w*MMA|v_mfma|v_smfmac",
    "async_copy": r"LDGSTS|UTMA|UBLKCP|(buffer|global)_load.*\blds\b|global_load_lds",
    "global": r"LDG\b|STG\b|ATOMG|RED|LD\b|ST\b|(global|buffer|flat)_(load|store|atomic)",
    "spill": r"LDL\b|STL\b|scratch_",
    "shuffle": r"SHFL|ds_bpermute|ds_swizzle|v_permlane",
    "shared": r"LDS|STS|ATOMS|ds_",
    "barrier": r"BAR\b|s_barrier",
    "fence": r"MEMBAR|buffer_wbl2|buffer_inv",
    "special": r"MUFU|v_(exp|log|rcp|rsq|sqrt|sin|cos)_",
    "conversion": r"[FI]2[FI]|FRND|v_cvt_",
    "float": r"[FDH](ADD|MUL|FMA|MNMX|SET|SEL|CHK)|v_\w+_b?f(16|32|64)",
    "integer": r"IMAD(?!\.MOV)|V?I(ADD|ABS|MNMX|SETP)|LEA|LOP|SHF|SEL|PRMT|SGXT|v_(?!mov|accvgpr|read|write|nop)",
    # Moves, branches, waits, and what a warp does once for all its lanes.
    "other": r"",
}
# Both give (label, instruction); in AMDGCN a line has one or the other.
_SASS = re.compile(r"^\s+/\*0*([0-9a-f]+)\*/\s+(?!NOP)(\S.*?)\s*;", re.MULTILINE)
_AMDGCN = re.compile(r"^(?:(\.LBB\w+):|\s+((?:[sv]|ds|global|buffer|flat|scratch)_[^;\n]*))", re.MULTILINE)
_BRANCH = re.compile(r"(?:\bBRA\b.* 0x|s_c?branch\w* )([\w.]+)")
_LOAD = re.compile(r"\bLDG|UTMALDG|(global|buffer|flat)_load")
# A loop with fewer instructions only waits.
_LEAST_BODY = 8


class MachineCode:
    def __init__(self, listing: str, vendor: str) -> None:
        self.lines: list[tuple[str, str]] = (_SASS if vendor == "nvidia" else _AMDGCN).findall(listing)
        # What lies between a backward branch and its target, and what a forward branch jumps over.
        self._loops: list[range] = []
        self._jumps: list[range] = []
        labels, first = {label: position for position, (label, _) in enumerate(self.lines)}, 0
        # Slow paths follow the last end.
        end = max((at for at, (_, line) in enumerate(self.lines) if line == "EXIT"), default=len(self.lines))
        for position, (_, line) in enumerate(self.lines[:end]):
            if (branch := _BRANCH.search(line)) and (target := labels.get(branch[1], -1)) >= first:
                if target > position:
                    self._jumps.append(range(position + 1, target))
                else:
                    self._loops.append(range(target, position + 1))
            if line == "EXIT" or line.startswith("s_endpgm"):
                # A branch back past one of the kernel's ends is no loop.
                first = position + 1

    def kinds(self, positions: Iterable[int] | None = None) -> dict[str, int]:
        """How many of each there are, at these positions or at all."""
        lines = self.lines if positions is None else map(self.lines.__getitem__, positions)
        bare = (re.sub(r"^@\S+\s+", "", line) for _, line in lines if line)
        counts = Counter(next(kind for kind, start in _KINDS.items() if re.match(start, line)) for line in bare)
        return {kind: counts[kind] for kind in _KINDS}

    @property
    def looped(self) -> set[int]:
        return {position for loop in self._loops for position in loop}

    @property
    def innermost(self) -> set[int]:
        """Given that the source nests its loops: what runs as often as the inner ones' bodies.

        Where Triton has flattened a nest into one loop, the outer loop's work lies behind branches.
        """
        loops, found = [each for each in self._loops if len(each) >= _LEAST_BODY], set[int]()
        for loop in (each for each in loops if not any(_is_within(other, each) for other in loops)):
            if any(_is_within(loop, other) for other in loops):
                found.update(loop)
            # One that loads nothing is the outer loop's copy for when the inner one is empty.
            elif any(_LOAD.search(self.lines[position][1]) for position in loop):
                found |= {*loop}.difference(*(jump for jump in self._jumps if _is_within(jump, loop[1:])))
        return found


def _is_within(part: range, whole: range) -> bool:
    return part != whole and whole.start <= part.start and part.stop <= whole.stop
