"""The memory instructions in PTX or AMDGCN, by the source position that they came from."""

import re
from collections import defaultdict

from lowtune.lowering.ir import Module, Op

_KINDS = {
    "copy": r"cp\.async\.c[ag]|cp\.(reduce\.)?async\.bulk\.tensor|(buffer|global)_load\w* .*\blds\b|global_load_lds",
    "load": r"ld\.(volatile\.)?global|(buffer|global|flat)_load",
    "store": r"st\.global|(buffer|global|flat)_store",
    "atomic": r"(atom|red)\.(?!shared)|(buffer|global|flat)_atomic",
    "shared load": r"ld\.shared|ldmatrix|ds_(read|load)",
    "shared store": r"st\.shared|stmatrix|ds_(write|store)",
}
_AMD_BITS = {"byte": 8, "short": 16, "dword": 32}


class Emitted:
    def __init__(self, assembly: str, module: Module) -> None:
        self._module = module
        self._lines: dict[tuple[int, int, str], list[str]] = defaultdict(list)
        position, is_inline = (0, 0), False
        for line in map(str.strip, assembly.splitlines()):
            if "inline asm" in line:
                is_inline = "begin" in line
            # Inside inline assembly, newer LLVMs count on from the true line.
            elif (location := re.match(r"\.loc\s+\d+ (\d+) (\d+)", line)) and not is_inline:
                position = int(location[1]), int(location[2])
            else:
                bare = re.sub(r"^@\S+\s+", "", line)
                if kind := next((kind for kind, start in _KINDS.items() if re.match(start, bare)), None):
                    self._lines[*position, kind].append(bare)

    def of(self, op: Op, kind: str) -> dict[str, int | None]:
        """The instructions of one kind at the operation's position, each with the bits that a lane moves."""
        position = next(iter(self._module.source_positions(op)), None)
        lines = self._lines.get((position.line, position.column, kind), []) if position else []
        return {line.split()[0]: _bits(line) for line in lines}


def _bits(line: str) -> int | None:
    name = line.split()[0]
    if ".bulk" in name:
        return None
    if "matrix" in name:
        return 128
    if name.startswith("cp.async"):
        return 8 * int(line.split(",")[2].strip(" ;"), 0)
    if amd := re.search(r"(byte|short|dword)(?:x(\d))?", name):
        return _AMD_BITS[amd[1]] * int(amd[2] or 1)
    if "_atomic" in name:
        return 64 if name.endswith(("_x2", "64")) else 32
    sizes = re.findall(r"[._](?:b|u|i|s|f|bf)(\d+)(?:x(\d))?", name)
    count = re.search(r"\.v(\d)", name)
    return int(sizes[0][0]) * int(sizes[0][1] or 1) * (int(count[1]) if count else 1) if sizes else None
