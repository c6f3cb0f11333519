"""An interpreter for the PTX that passlab's kernels compile to, written from the PTX ISA's descriptions.

The simulator runs a kernel's source. This runs what numba and NVVM make of it, so it also tests the intrinsics.
Each register holds 64 bits for each thread of the grid, and the threads that are furthest behind take the next step.
"""

import operator
import re

import numpy as np

from passlab.backends.cuda import toolchain
from passlab.backends.cuda.device import Block, Device
from passlab.core.ops import meanings

U64 = np.uint64
TYPES = {f"{kind}{8 * size}": np.dtype(f"{code}{size}") for kind, code in ("bu", "uu", "si") for size in (1, 2, 4, 8)}
TYPES |= {"f16": np.dtype("f2"), "f32": np.dtype("f4"), "f64": np.dtype("f8"), "pred": np.dtype(bool)}
RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
PLAIN = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "rem": np.fmod,
    "sqrt": np.sqrt,
    "fma": meanings.fma,
    "rcp": lambda x: 1 / x,
    "copysign": lambda a, b: np.copysign(b, a),
    "div": lambda a, b: a / b if a.dtype.kind == "f" else meanings.truncate_divide(a, b),
    "popc": np.bitwise_count,
}


class PtxDevice(Device):
    """Addresses are offsets in one array."""

    def __init__(self, size=1 << 25):
        self.memory, self.top = np.full(size, 0xFF, np.uint8), 256

    def allocate(self, size):
        start, self.top = self.top, self.top + size + -size % 256 + 256
        assert self.top <= self.memory.size
        return Block(start, None)

    def upload(self, address, data):
        self.memory[address : address + data.size] = data

    def download(self, address, data):
        data[:] = self.memory[address : address + data.size]

    def copy(self, arguments):
        source, target, size = arguments
        self.upload(target, self.memory[source : source + size])

    def load(self, source):
        def launch(addresses):
            with np.errstate(all="ignore"):
                Grid(self, toolchain.ptx(source, "sm_90"), source.blocks, source.threads, addresses).run()

        return launch


class Grid:
    def __init__(self, device, ptx, blocks, threads, addresses):
        self.memory, number = device.memory, np.arange(blocks * threads, dtype=U64)
        self.count, self.registers = number.size, {"%tid.x": number % U64(threads), "%ctaid.x": number // U64(threads)}
        head, body = re.sub(r"//.*", "", ptx).split(".entry")[1].split("{", 1)
        self.parameters = dict(zip(re.findall(r"\.param \.u64 (\w+)", head), addresses, strict=True))
        for space, name, size in re.findall(r"\.(shared|local) \.align \d+ \.b8\s+(\S+)\[(\d+)\]", ptx):
            owner, size = self.registers["%ctaid.x"] if space == "shared" else number, int(size) + -int(size) % 16
            self.registers[name] = device.allocate(size * (int(owner[-1]) + 1)).address + owner * U64(size)
        self.code, self.labels = [], {}
        for label, guard, opcode, operands in re.findall(r"(\$\w+):|(@!?%?\w+)?\s*(\.?[a-z][\w.]*)\s*([^;]*);", body):
            if label:
                self.labels[label] = len(self.code)
            elif opcode[0] != ".":
                self.code.append((guard, opcode.split("."), re.findall(r"\{[^}]*\}|[^,\s][^,]*", operands)))

    def run(self):
        end = len(self.code)
        waits = np.array([name[0] in ("bar", "barrier", "shfl") for _, name, _ in self.code] + [True])
        position = np.zeros(self.count, int)
        while (position < end).any():
            free = position[~waits[position]]
            at = (free if free.size else position).min()
            guard, (op, *modifiers), operands = self.code[at]
            self.active = position == at
            position[self.active] += 1
            if guard:
                self.active &= self.get(guard[1:], TYPES["pred"])
            if op in ("bra", "ret"):
                position[self.active] = self.labels[operands[0]] if operands else end
            elif op not in ("bar", "barrier") and self.active.any():
                types = [TYPES[each] for each in modifiers if each in TYPES]
                if op in PLAIN:
                    assert {"rn", *TYPES}.issuperset(modifiers), f"{op} with {modifiers} is not modelled"
                    self.put(operands[0], PLAIN[op](*(self.get(each, types[0]) for each in operands[1:])), types[0])
                else:
                    getattr(self, f"do_{op}")(modifiers, *types, *operands)

    def get(self, operand, dtype):
        operand = operand.strip()
        if operand[0] == "!":
            return ~self.get(operand[1:], dtype)
        if operand[0] == "{":
            parts = operand[1:-1].split(",")
            narrow = np.dtype(f"u{dtype.itemsize // len(parts)}")
            return np.stack([self.get(each, narrow) for each in parts], axis=1).view(dtype)[:, 0]
        if operand[0] in "-0123456789":
            number = int(operand[2:], 16) if operand[:2] in ("0f", "0d") else int(operand.rstrip("U"), 0)
            bits = np.full(self.count, number % 2**64, U64)
        else:
            bits = self.registers.setdefault(operand, np.zeros(self.count, U64))
        return bits != 0 if dtype.kind == "b" else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def put(self, operand, value, dtype):
        value, operand = np.asarray(value).astype(dtype), operand.strip()
        if operand[0] == "{":
            parts = operand[1:-1].split(",")
            for name, part in zip(parts, value[:, None].view(f"u{dtype.itemsize // len(parts)}").T, strict=True):
                self.put(name, part, part.dtype)
        else:
            bits = value.view(f"u{dtype.itemsize}") if dtype.kind == "f" else value  # a signed one is extended
            self.registers[operand] = np.where(self.active, bits.astype(U64), self.registers.get(operand, U64(0)))

    def places(self, address, dtype, names):
        base, _, offset = address.strip("[] ").partition("+")
        at = self.get(base, TYPES["s32" if re.fullmatch(r"%r\d+", base) else "s64"])[self.active] + int(offset or 0)
        assert at.min() >= 256 and not (at % (dtype.itemsize * len(names))).any(), f"{address} is null or misaligned"
        return [(name, at // dtype.itemsize + lane) for lane, name in enumerate(names)]

    def do_ld(self, modifiers, dtype, target, address):
        if "param" in modifiers:
            return self.put(target, self.parameters[address[1:-1]], dtype)
        for name, at in self.places(address, dtype, target.strip("{} ").split(",")):
            value = np.zeros(self.count, dtype)
            value[self.active] = self.memory.view(dtype)[at]
            self.put(name, value, dtype)

    def do_st(self, modifiers, dtype, address, source):
        for name, at in self.places(address, dtype, source.strip("{} ").split(",")):
            self.memory.view(dtype)[at] = self.get(name, dtype)[self.active]

    def do_mov(self, modifiers, dtype, target, source):
        self.put(target, self.get(source, dtype), dtype)

    do_cvta = do_mov

    def do_mul(self, modifiers, dtype, target, a, b, c=None):
        a, b = self.get(a, dtype), self.get(b, dtype)
        if "wide" in modifiers:
            dtype = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
        is_high = "hi" in modifiers
        product = (
            a.astype(object) * b.astype(object) >> 8 * dtype.itemsize if is_high else a.astype(dtype) * b
        ).astype(dtype)
        self.put(target, product if c is None else product + self.get(c, dtype), dtype)

    do_mad = do_mul

    def do_shl(self, modifiers, dtype, target, x, count, shift=np.left_shift):
        count = np.minimum(self.get(count, TYPES["u32"]), 8 * dtype.itemsize)
        self.put(target, shift(self.get(x, dtype), count.astype(dtype)), dtype)

    def do_shr(self, *details):
        self.do_shl(*details, shift=np.right_shift)

    def do_bfe(self, modifiers, dtype, target, x, start, length):
        spare = 8 * dtype.itemsize - int(length)
        self.put(target, self.get(x, dtype) << spare - int(start) >> spare, dtype)

    def do_bfi(self, modifiers, dtype, target, field, x, start, length):
        mask = dtype.type((1 << int(length)) - 1 << int(start))
        self.put(target, self.get(field, dtype) << int(start) & mask | self.get(x, dtype) & ~mask, dtype)

    def do_prmt(self, modifiers, dtype, target, low, high, picks):
        pool = self.get(f"{{{low}, {high}}}", TYPES["u64"])[:, None].view(np.uint8)
        self.put(target, pool[:, [int(picks, 0) >> 4 * at & 15 for at in range(4)]].copy().view(dtype)[:, 0], dtype)

    def do_setp(self, modifiers, dtype, target, a, b):
        a, b, relation = self.get(a, dtype), self.get(b, dtype), modifiers[0]
        unordered = (a != a) | (b != b)
        if relation in ("nan", "num"):
            holds = unordered == (relation == "nan")
        else:
            holds = np.where(unordered, relation.endswith("u"), RELATIONS[relation[:2]](a, b))
        self.put(target, holds, TYPES["pred"])

    def do_selp(self, modifiers, dtype, target, a, b, condition):
        self.put(target, np.where(self.get(condition, TYPES["pred"]), self.get(a, dtype), self.get(b, dtype)), dtype)

    def do_cvt(self, modifiers, wanted, given, target, source):
        x = self.get(source, given)
        value = meanings.converted(ROUNDINGS.get(modifiers[0], np.asarray)(x), dtype=wanted)
        if modifiers[0] == "rz":
            value = np.where(abs(value) > abs(x), np.nextafter(value, wanted.type(0)), value)
        self.put(target, value, wanted)

    def do_shfl(self, modifiers, dtype, target, value, distance, clamp, members):
        assert modifiers[:2] == ["sync", "bfly"] and (int(clamp), int(members)) == (31, -1) and self.active.all()
        self.put(target, self.get(value, dtype)[np.arange(self.count) ^ int(distance)], dtype)
