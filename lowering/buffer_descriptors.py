"""AMD's buffer descriptors, as the LLVM IR builds them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

# Bit 62 of a descriptor, just above its 14-bit stride. Bit 63 swizzles addresses.
SWIZZLE_ENABLE = 0x4000
_VALUE = r"%[\w.$-]+"
_MAKE = re.compile(
    rf"call .*@llvm\.amdgcn\.make\.buffer\.rsrc[\w.]*\(.*?(?P<base>{_VALUE}), i16 (?P<stride>-?\d+), "
    r"i\d+ (?P<records>\d+), i32 (?P<flags>\d+)\)"
)


@dataclass(frozen=True)
class Descriptor:
    arguments: list[str]
    stride_bytes: int
    cache_swizzle: bool
    address_swizzle: bool
    # Bytes in range. A masked lane is sent past them.
    records: int
    number_format: int
    data_format: int


def find_descriptors(llir: str, argument_names: Sequence[str]) -> list[Descriptor]:
    found = []
    for call, arguments in _calls(llir, argument_names):
        field, flags = int(call["stride"]), int(call["flags"])
        swizzles = bool(field & SWIZZLE_ENABLE), bool(field & SWIZZLE_ENABLE << 1)
        formats = flags >> 12 & 0b111, flags >> 15 & 0b1111
        found.append(Descriptor(sorted(arguments), field % SWIZZLE_ENABLE, *swizzles, int(call["records"]), *formats))
    return found


def with_stride_fields(llir: str, argument_names: Sequence[str], field_for: Callable[[frozenset[str]], int]) -> str:
    """`field_for` gives bits 48 to 63 from the arguments that a descriptor's base comes from."""
    for call, arguments in reversed(list(_calls(llir, argument_names))):
        llir = f"{llir[: call.start('stride')]}{field_for(arguments)}{llir[call.end('stride') :]}"
    return llir


def _calls(llir: str, argument_names: Sequence[str]) -> Iterator[tuple[re.Match[str], frozenset[str]]]:
    for function in re.finditer(r"^define (.*)\n(?:.*\n)*?}", llir, re.MULTILINE):
        is_kernel = "amdgpu_kernel" in function[1]
        parameters = dict(zip(re.findall(_VALUE, function[1]), argument_names if is_kernel else (), strict=False))
        definitions = dict(re.findall(rf"^\s+({_VALUE}) = (.*)", function[0], re.MULTILINE))
        for call in _MAKE.finditer(llir, *function.span()):
            yield call, frozenset(parameters[base] for base in _bases(call["base"], definitions) if base in parameters)


def _bases(pointer: str, definitions: dict[str, str]) -> set[str]:
    seen, pending = {pointer}, [pointer]
    while pending:
        definition = definitions.get(pending.pop(), "")
        if definition.startswith("phi"):
            earlier = re.findall(rf"\[ ({_VALUE}),", definition)
        elif definition.startswith(("getelementptr", "select", "addrspacecast")):
            earlier = re.findall(rf"ptr(?: addrspace\(\d+\))? ({_VALUE})", definition)
        else:
            earlier = []
        pending += set(earlier) - seen
        seen.update(earlier)
    return seen
