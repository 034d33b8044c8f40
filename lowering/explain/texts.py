"""The IR and the assembly without source locations, so that two of them differ only where the code does."""

import re

from lowtune.lowering.ir import ANY_LOCATION

_DEBUG_LINE = re.compile(r"\s*(\.loc\s|\.file\s|\.cfi_|(\$L__|\.L)(tmp|func_begin)\d+:|(//|;) (begin|end) inline asm)")
_SECTION = re.compile(r"\s*(\.section\b|\.text\b|\.amdgpu_metadata\b)")


def bare_ir(text: str) -> str:
    lines = (ANY_LOCATION.sub("", line) for line in text.splitlines() if not line.startswith("#loc"))
    return "\n".join(lines).strip() + "\n"


def bare_assembly(text: str) -> str:
    """Of PTX or AMDGCN."""
    kept, is_debug = [], False
    for line in text.splitlines():
        if _SECTION.match(line):
            is_debug = ".debug_" in line
        if line.strip() and not is_debug and not _DEBUG_LINE.match(line):
            kept.append(line.rstrip())
    return "\n".join(kept) + "\n"
