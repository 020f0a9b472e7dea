"""Writes a kernel as LLVM code with Python's own operators, for kernels whose shape is known only at run time.

Python runs once, while the kernel is written. A Python `for` therefore repeats code, and `Function.loop` makes a loop
that runs in the kernel. Nothing is bounds-checked.

>>> import torch
>>> from pointsea.ops.cpu.jit import compiled
>>> def write_doubling(f):
...     with f.loop(0, f.integer("size"), LANES) as i:
...         f.pointer("x")[i] *= 2.0
>>> x = torch.ones(32)
>>> compiled(write_doubling).run([{"x": x.data_ptr(), "size": 32}])
>>> x.sum().item()
64.0
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from pointsea.ops.cpu.simd import FLOAT_BYTES, LANES

FLOAT, INT16, INT32, INT64 = ir.FloatType(), ir.IntType(16), ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)
KERNEL = ir.FunctionType(ir.VoidType(), [INT64.as_pointer()])  # a kernel's arguments are one array of integers
_BYTES = ir.IntType(8).as_pointer()

type Operand = Value | float


def _operator(of_integers: str, of_floats: str | None = None) -> Callable[["Value", Operand], "Value"]:
    def apply(a: "Value", b: Operand) -> "Value":
        emit = getattr(a.builder, of_floats if of_floats and a.is_float else of_integers)
        return Value(a.builder, emit(a.llvm, a.like(b).llvm))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A number, or a vector of `LANES` numbers, in the kernel. The other operand of an operator takes its type."""

    builder: Any
    llvm: Any

    __add__, __sub__, __mul__ = _operator("add", "fadd"), _operator("sub", "fsub"), _operator("mul", "fmul")
    __truediv__, __floordiv__ = _operator("fdiv"), _operator("sdiv")
    __and__, __or__, __rshift__ = _operator("and_"), _operator("or_"), _operator("lshr")

    @property
    def is_float(self) -> bool:
        """Whether this is a vector of floats. Single numbers are always integers."""
        return bool(self.llvm.type == FLOATS)

    def like(self, other: Operand) -> "Value":
        """Return a Python number as a constant of this value's type, and a `Value` as it is."""
        return other if isinstance(other, Value) else Value(self.builder, ir.Constant(self.llvm.type, other))

    def compare(self, relation: str, other: Operand) -> "Value":
        """Return the mask of the lanes where `relation`, such as ">" or "==", holds. It never holds for NaN."""
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return Value(self.builder, emit(relation, self.llvm, self.like(other).llvm))

    def where(self, mask: "Value", otherwise: Operand) -> "Value":
        """Return this value where the mask is set, and `otherwise` elsewhere."""
        return Value(self.builder, self.builder.select(mask.llvm, self.llvm, self.like(otherwise).llvm))

    def at_least(self, bound: Operand) -> "Value":
        """Return the larger of the two. A NaN in this value stays."""
        return self.like(bound).where(self.compare("<", bound), self)

    def at_most(self, bound: Operand) -> "Value":
        """Return the smaller of the two."""
        return self.like(bound).where(self.compare(">", bound), self)

    def plus_product(self, a: "Value", b: Operand) -> "Value":
        """Return self + a * b, in one instruction where the processor has one."""
        return self._intrinsic(f"fmuladd.v{LANES}f32", a, a.like(b), self)

    def plus_pair_products(self, a: "Value", b: "Value") -> "Value":
        """Return self + the dot products of `a` and `b`, whose lanes each hold two bfloat16s. It needs AVX512-BF16."""
        return self._intrinsic("x86.avx512bf16.dpbf16ps.512", self, a.bits(), b.bits())

    def bits(self) -> "Value":
        """Return the floats' bits as integers."""
        return Value(self.builder, self.builder.bitcast(self.llvm, INTS))

    def sqrt(self) -> "Value":
        """Return the square roots."""
        return self._intrinsic(f"sqrt.v{LANES}f32", self)

    def _intrinsic(self, name: str, *values: "Value") -> "Value":
        signature = ir.FunctionType(FLOATS, [value.llvm.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return Value(self.builder, self.builder.call(function, [value.llvm for value in values]))

    def splat(self, vector_type: Any) -> "Value":
        """Return this single number in every lane of `FLOATS` or `INTS`."""
        single = self.llvm
        if single.type == INT64:
            single = self.builder.sitofp(single, FLOAT) if vector_type == FLOATS else self.builder.trunc(single, INT32)
        first = Value(self.builder, self.builder.insert_element(vector_type(ir.Undefined), single, INT32(0)))
        return first.shuffle(first, [0] * LANES)

    def shuffle(self, other: "Value", lanes: list[int]) -> "Value":
        """Return the chosen lanes of this vector followed by `other`."""
        return Value(self.builder, self.builder.shuffle_vector(self.llvm, other.llvm, INTS(lanes)))


def totals(vectors: Sequence[Value]) -> Value:
    """Return a vector whose lane i is the sum of all lanes of vector i. That is far cheaper than each sum alone."""
    while len(vectors) > 1:
        even, odd = list(range(0, 2 * LANES, 2)), list(range(1, 2 * LANES, 2))
        vectors = [a.shuffle(b, even) + a.shuffle(b, odd) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address of floats or integers. Offsets count elements, and `pointer[i]` is the vector that starts at i."""

    builder: Any
    llvm: Any
    element: Any

    def __add__(self, offset: "Value | int") -> "Pointer":
        index = offset.llvm if isinstance(offset, Value) else INT64(offset)
        return Pointer(self.builder, self.builder.gep(self.llvm, [index], inbounds=True), self.element)

    def _vector(self, offset: "Value | int") -> Any:
        return self.builder.bitcast((self + offset).llvm, ir.VectorType(self.element, LANES).as_pointer())

    def __getitem__(self, offset: "Value | int") -> Value:
        vector = self.builder.load(self._vector(offset), align=1)
        return Value(self.builder, self.builder.zext(vector, INTS) if self.element == INT16 else vector)

    def __setitem__(self, offset: "Value | int", value: Value) -> None:
        vector = self.builder.trunc(value.llvm, ir.VectorType(INT16, LANES)) if self.element == INT16 else value.llvm
        self.builder.store(vector, self._vector(offset), align=1)

    def one(self, offset: "Value | int") -> Value:
        """Load one element: a float into every lane, and an integer as a single number."""
        single = self.builder.load((self + offset).llvm)
        if self.element == FLOAT:
            return Value(self.builder, single).splat(FLOATS)
        return Value(self.builder, self.builder.sext(single, INT64))

    def clear(self, count: Value) -> None:
        """Set `count` floats to zero."""
        cgutils.memset(self.builder, self.llvm, (count * FLOAT_BYTES).llvm, 0)


class Variable:
    """A value that a loop changes. The compiler keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.builder, self.place = initial.builder, cgutils.alloca_once(initial.builder, initial.llvm.type)
        self.value = initial

    @property
    def value(self) -> Value:
        """The value at this point of the kernel."""
        return Value(self.builder, self.builder.load(self.place))

    @value.setter
    def value(self, new: Value) -> None:
        self.builder.store(new.llvm, self.place)


class _Builder(ir.IRBuilder):
    """llvmlite's builder, with a `goto_block` that can be nested: it always writes before a block's closing jump."""

    def _go(self, block: Any) -> None:
        self.position_before(block.terminator) if block.is_terminated else self.position_at_end(block)

    @contextmanager
    def goto_block(self, block: Any) -> Iterator[None]:
        previous = self.block
        self._go(block)
        yield
        self._go(previous)


class Function:
    """A kernel that is being written. Its arguments are those that it has asked for by name."""

    def __init__(self, name: str) -> None:
        self.llvm = ir.Function(ir.Module(), KERNEL, name)
        self.builder = _Builder(self.llvm.append_basic_block())
        self.arguments: dict[str, Value] = {}
        self.zero = Value(self.builder, FLOATS(0.0))
        self._allocated: list[Any] = []

    def finish(self) -> str:
        """End the kernel, and return its source."""
        for memory in self._allocated:
            self.builder.call(self._external("free", ir.FunctionType(ir.VoidType(), [_BYTES])), [memory])
        self.builder.ret_void()
        return str(self.llvm.module)

    def _external(self, name: str, signature: Any) -> Any:
        return cgutils.get_or_insert_function(self.llvm.module, signature, name)

    def allocate(self, count: Value, element: Any = FLOAT) -> Pointer:
        """Return room for `count` 32-bit numbers, aligned for vectors, until the kernel ends. Call it outside loops."""
        line, malloc = LANES * FLOAT_BYTES, self._external("malloc", ir.FunctionType(_BYTES, [INT64]))
        self._allocated.append(memory := self.builder.call(malloc, [(count * FLOAT_BYTES + line).llvm]))
        start = (Value(self.builder, self.builder.ptrtoint(memory, INT64)) + line) & -line
        return Pointer(self.builder, self.builder.inttoptr(start.llvm, element.as_pointer()), element)

    def integer(self, name: str) -> Value:
        """Return the argument of this name."""
        if name not in self.arguments:
            with self.builder.goto_entry_block():
                place = self.builder.gep(self.llvm.args[0], [INT64(len(self.arguments))])
                self.arguments[name] = Value(self.builder, self.builder.load(place))
        return self.arguments[name]

    def pointer(self, name: str, element: Any = FLOAT) -> Pointer:
        """Return the argument of this name, which is an address."""
        return Pointer(self.builder, self.builder.inttoptr(self.integer(name).llvm, element.as_pointer()), element)

    @contextmanager
    def loop(self, start: Value | int, stop: Value, step: int = 1) -> Iterator[Value]:
        """Run the code that the block writes for each number of range(start, stop, step)."""
        with cgutils.for_range_slice(self.builder, stop.like(start).llvm, stop.llvm, INT64(step)) as (number, _):
            yield Value(self.builder, number)

    def call(self, name: str, arguments: Sequence[Value | Pointer | int]) -> None:
        """Call a kernel that has been compiled, with its arguments in order."""
        array = cgutils.alloca_once(self.builder, INT64, len(arguments))
        for place, argument in enumerate(arguments):
            value = INT64(argument) if isinstance(argument, int) else argument.llvm
            value = self.builder.ptrtoint(value, INT64) if isinstance(argument, Pointer) else value
            self.builder.store(value, self.builder.gep(array, [INT64(place)]))
        self.builder.call(self._external(name, KERNEL), [array])
