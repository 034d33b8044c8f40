"""Runs a binary's TTIR on the host, a program at a time, so that a rewrite's results can be held against stock's."""

import functools
import itertools
import re

import numpy as np
import torch

from lowtune.launch.arguments import tensors
from lowtune.lowering.ir.ops import SLOT
from lowtune.lowering.ir.types import bit_width, pointee
from lowtune.lowering.triton_compat.launching import in_parts
from support.parameters import bound, planned

WORKSPACE_ADDRESS = 2**60
TYPES = {"i1": torch.bool, "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
TYPES |= {"f64": torch.float64, "f8E5M2": torch.float8_e5m2}
TYPES |= {f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)}
RELATIONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
RELATIONS |= {"eq": np.equal, "ne": np.not_equal}
ELEMENTWISE = {
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    **dict.fromkeys(["addi", "addf"], np.add),
    **dict.fromkeys(["subi", "subf"], np.subtract),
    **dict.fromkeys(["muli", "mulf"], np.multiply),
    **dict.fromkeys(["minsi", "minnumf"], np.fmin),
    **dict.fromkeys(["maxsi", "maxnumf"], np.fmax),
    **dict.fromkeys(["extsi", "trunci", "extf", "truncf", "sitofp", "fptosi", "fp_to_fp"], lambda a: a),
    **dict.fromkeys(["extui", "uitofp"], lambda a: unsigned(a)),
    **dict.fromkeys(["divf", "precise_divf", "fdivide"], np.divide),
    **{"rcp": np.reciprocal, "floor": np.floor},
    **dict.fromkeys(["sqrt", "precise_sqrt"], np.sqrt),
    **dict.fromkeys(["absf", "absi"], np.abs),
    "remsi": lambda a, b: np.fmod(a, nonzero(b)),
    "divsi": lambda a, b: (a - np.fmod(a, nonzero(b))) // b,
    "remui": lambda a, b: unsigned(a) % unsigned(nonzero(b)),
    "divui": lambda a, b: unsigned(a) // unsigned(nonzero(b)),
    "minui": lambda a, b: np.minimum(unsigned(a), unsigned(b)),
    "shrui": lambda a, b: unsigned(a) >> unsigned(b),
    "mulhiui": lambda a, b: unsigned(a).astype(np.uint64) * unsigned(b) >> np.uint64(32),
    **{"shli": np.left_shift, "shrsi": np.right_shift, "negf": np.negative, "fma": lambda a, b, c: a * b + c},
    **{"log": np.log, "log2": np.log2, "rsqrt": lambda a: 1 / np.sqrt(a), "tanh": np.tanh, "clampf": np.clip},
    **{"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor},
    **{"select": np.where, "exp": np.exp, "exp2": np.exp2},
}


def executed(binary, launch, arch="sm90"):
    """The bytes of the launch's storages afterwards, or before with no binary. Its own tensors stay as they are."""
    call = launch.resolve({})
    machine = Machine(tensors(call.arguments).values())
    if binary is not None:
        machine.run(binary, call, arch)
    return np.concatenate([*machine.storages.values()])


class Machine:
    def __init__(self, arguments):
        homes = (tensor.untyped_storage() for tensor in arguments)
        self.storages = {each.data_ptr(): torch.empty(0, dtype=torch.uint8).set_(each).numpy().copy() for each in homes}
        self.values = {}

    def run(self, binary, call, arch):
        def launch(x, y, z, stream, function, packed, described, entering, leaving, *added):
            self.launch((x, y, z), *bound(binary, call, arch, added))

        grid, added = planned(binary, call)
        if hasattr(binary, "planner") and binary.planner.parts:
            assert in_parts(launch, binary.planner.parts, self)(grid, *[None] * 6, *added)
        else:
            launch(*grid, *[None] * 6, *added)

    def caching_allocator_alloc(self, size, stream):
        """What was never written reads as NaN, or -1."""
        self.storages[WORKSPACE_ADDRESS] = np.full(size, 255, np.uint8)
        return WORKSPACE_ADDRESS

    def caching_allocator_delete(self, address):
        del self.storages[address]

    def launch(self, grid, site, passed):
        for value, each in passed.items():
            kind = value.type
            if kind.startswith("!tt.tensordesc"):
                self.values[value] = each
            else:
                self.values[value] = rounded(each, "i64" if kind.startswith("!tt.ptr") else kind)
        self.grid = grid
        with np.errstate(all="ignore"):
            for program in itertools.product(*map(range, self.grid)):
                self.program = program
                self.region(site.module.kernel.body, ())

    def region(self, region, arguments):
        self.values |= zip(region.arguments, arguments, strict=False)
        target, passed = None, []
        for op in region.ops:
            if target:
                if op.name == "label" and op.labels == [target]:
                    target, self.values = None, self.values | dict(zip(op.slots, passed, strict=True))
                continue
            inputs = [self.values[operand] for operand in op.operands]
            if op.name.endswith(("yield", "return", "condition")):
                return inputs
            if op.name.startswith("cf."):
                way = int(op.name == "cf.cond_br" and not inputs[0])
                # The operands that follow each label are its block's arguments.
                ends = np.cumsum([part.count(SLOT) for part in op.template.split("^")])
                target, passed = op.labels[way], inputs[ends[way] : ends[way + 1]]
            elif op.name != "label":
                results = self.step(op, *inputs)
                self.values |= zip(op.results, results if isinstance(results, list) else [results], strict=False)
        return []

    def step(self, op, *inputs):
        shape, kind = _signature(op)
        match name := op.name.partition(".")[2]:
            case "constant":
                return np.broadcast_to(_literal(op, kind), shape)
            case "get_program_id" | "get_num_programs":
                return np.int32((self.program if "id" in name else self.grid)[op.axis])
            case "make_range":
                return np.arange((op.integer("start") or 0), (op.integer("end") or 0), dtype=np.int32)
            case "splat" | "broadcast":
                return np.broadcast_to(inputs[0], shape)
            case "expand_dims" | "reshape":
                return np.reshape(inputs[0], shape)
            case "unsplat":
                return np.reshape(inputs[0], ())
            case "join":
                return np.stack(inputs, -1)
            case "split":
                return [inputs[0][..., 0], inputs[0][..., 1]]
            case "gather":
                assert (inputs[1] >= 0).all(), "a gather is out of bounds"
                return np.take_along_axis(*inputs, op.axis)
            case "bitcast":
                return inputs[0] if "ptr" in op.types else _bitcast(inputs[0], op)
            case "trans":
                return np.transpose(inputs[0], [*map(int, re.findall(r"array<i32: (.*?)>", op.text)[0].split(","))])
            case "addptr":
                return inputs[0] + np.int64(inputs[1]) * (bit_width(pointee(op.types)) // 8)
            case "cmpi" | "cmpf":
                relation = op.text.split()[3].rstrip(",")
                is_unsigned = name == "cmpi" and relation[0] == "u"
                return RELATIONS[relation[-2:]](*map(unsigned, inputs) if is_unsigned else inputs)
            case "dot":
                # In float64, so that a row's result does not depend on how the library cuts up the matrix.
                return (np.float64(inputs[0]) @ np.float64(inputs[1])).astype(inputs[2].dtype) + inputs[2]
            case "reduce":
                parts = [np.moveaxis(each, op.axis, 0) for each in inputs]
                while len(parts[0]) > 1:
                    parts = self.region(op.regions[0], [each[side::2] for side in (0, 1) for each in parts])
                return [each[0] for each in parts]
            case "scan":
                way = -1 if op.word("reverse") == "true" else 1
                slices = zip(*(np.moveaxis(each, op.axis, 0)[::way] for each in inputs), strict=True)
                steps = itertools.accumulate(slices, lambda a, b: self.region(op.regions[0], [*a, *b]))
                return [np.stack(each[::way], op.axis) for each in zip(*steps, strict=True)]
            case "for":
                carried = [*inputs[3:]]
                for counter in range(*inputs[:3]):
                    carried = self.region(op.regions[0], [inputs[0].dtype.type(counter), *carried])
                return carried
            case "while":
                goes_on, *carried = self.region(op.regions[0], inputs)
                while goes_on:
                    goes_on, *carried = self.region(op.regions[0], self.region(op.regions[1], carried))
                return carried
            case "if":
                return self.region(op.regions[not inputs[0]], ()) if inputs[0] or op.regions[1:] else []
            case "load":
                return self.load(pointee(op.types), *inputs)
            case "store":
                return self.store(pointee(op.types), *inputs)
            case "atomic_rmw":
                return self.update(op.kind, pointee(op.types), *inputs)
            case "descriptor_load":
                return self.load(kind, *_box(inputs[0], inputs[1:], shape, kind))
            case "descriptor_store":
                addresses, inside = _box(inputs[0], inputs[1:-1], shape, kind)
                return self.store(kind, addresses, inputs[-1], inside)
            case "intr.assume" | "assert":
                assert np.all(inputs[0]), f"{op.name} fails"
                return []
            case "select" if "!tt.ptr" in op.types:
                return np.where(*inputs)
            case "barrier":
                return []
            case "extern_elementwise":
                symbol = op.symbol.replace("amdgcn.log", "amdgcn.log2")
                name = re.fullmatch(r"(?:__nv_(?:fast_)?|__ocml_|llvm.amdgcn.)(\w+?)(?:f|[_.]f\d+)?", symbol)[1]
            case "elementwise_inline_asm":
                name = re.search(r'"(\w+)\.approx\.f32 ', op.text)[1]
        return rounded(ELEMENTWISE[name](*inputs), kind)

    def update(self, how, kind, addresses, values, mask=True):
        combine = {"max": np.maximum, "umin": lambda a, b: np.minimum(unsigned(a), unsigned(b))}
        combine |= {"add": np.add, "fadd": np.add}
        addresses, values, mask = (np.ravel(each) for each in np.broadcast_arrays(addresses, values, mask))
        addresses, values = addresses[mask], values[mask]
        while len(addresses):
            own, firsts = np.unique(addresses, return_index=True)
            self.store(kind, own, rounded(combine[how](self.load(kind, own), values[firsts]), kind))
            addresses, values = np.delete(addresses, firsts), np.delete(values, firsts)
        # No kernel here uses the old values.
        return []

    def load(self, kind, addresses, mask=True, other=0):
        mask, loaded = np.broadcast_to(mask, np.shape(addresses)), rounded(np.zeros(np.shape(addresses)) + other, kind)
        if mask.any():
            storage, places = self._places(np.asarray(addresses)[mask], kind)
            loaded[mask] = _to_numpy(torch.from_numpy(storage[places]).view(TYPES[kind]))[:, 0]
        return loaded

    def store(self, kind, addresses, values, mask=True):
        if (mask := np.broadcast_to(mask, np.shape(addresses))).any():
            storage, places = self._places(np.asarray(addresses)[mask], kind)
            storage[places] = torch.tensor(np.asarray(values)[mask]).to(TYPES[kind])[:, None].view(torch.uint8).numpy()
        return []

    def _places(self, addresses, kind):
        """Out of bounds, indexing by them raises."""
        start = max(each for each in self.storages if each <= addresses.min())
        return self.storages[start], (addresses - start)[:, None] + np.arange(bit_width(kind) // 8)


def unsigned(value):
    value = np.asarray(value)
    return value if value.dtype == bool else value.astype(f"uint{8 * value.itemsize}")


def nonzero(divisor):
    assert np.all(divisor), "a division by zero"
    return divisor


def _bitcast(value, op):
    before, after = re.findall(r"(?:\b|x)(b?f\d\w*|i\d+)\b", op.types)
    return _to_numpy(torch.tensor(np.array(value)).to(TYPES[before]).view(TYPES[after]))


def rounded(value, kind):
    if kind.startswith("i"):
        return np.asarray(value).astype(bool if kind == "i1" else f"int{kind[1:]}")
    return np.array(value, np.float32) if kind == "f32" else _to_numpy(torch.tensor(np.array(value)).to(TYPES[kind]))


def _to_numpy(tensor):
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


@functools.cache
def _signature(op):
    return op.shape, "".join(re.findall(r"(?:\b|x)(b?f\d\w*|i\d+)\b", op.types)[-1:]) or "i1"


def _literal(op, kind):
    text = re.search(r"constant (?:\{.*\} )?(?:dense<)?([^ >]+)", op.text)[1]
    if text in ("true", "false"):
        return np.bool_(text == "true")
    if text.startswith("0x"):
        return _to_numpy(torch.tensor([*bytes.fromhex(text[2:])[::-1]], dtype=torch.uint8).view(TYPES[kind]))[0]
    return rounded(int(text) if kind.startswith("i") else float(text), kind)


def _box(descriptor, starts, shape, kind):
    # Triton drops a block's leading axes of length 1.
    alongs = [*[0] * (len(starts) - len(shape)), *np.indices(shape)]
    places = np.broadcast_arrays(*(np.int64(start) + along for start, along in zip(starts, alongs, strict=True)))
    inside = np.all([(place >= 0) & (place < size) for place, size in zip(places, descriptor.shape, strict=True)], 0)
    offsets = sum(place * stride for place, stride in zip(places, descriptor.strides, strict=True))
    return descriptor.address + offsets * (bit_width(kind) // 8), inside
