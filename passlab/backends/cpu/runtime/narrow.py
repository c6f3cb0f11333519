"""Conversions of 16-bit floats, which LLVM calls by name where a processor has no instruction for them."""

from __future__ import annotations

from passlab.backends.cpu.runtime.words import Function, Library, Word, define

_MANTISSA, _BIAS = 52, 1023  # of a double


@define
def narrow(f: Function, double: Word, mantissa_bits: Word, bias: Word) -> None:
    """Round the bits of a double, to nearest even, to a 16-bit float with this mantissa and bias."""
    one = f.variable(1).value
    sign, magnitude = (double >> 48) & 0x8000, double & (2**63 - 1)
    infinity = (bias * 2 + 1) << mantissa_bits
    f.give_if(magnitude > 0x7FF << _MANTISSA, sign | infinity | one << mantissa_bits - 1)
    exponent = (magnitude >> _MANTISSA) - _BIAS + bias
    stored = f.select(exponent < 1, 1, exponent)  # a denormal keeps the least exponent and loses more bits
    dropped = stored - exponent - mantissa_bits + _MANTISSA
    f.give_if(dropped > _MANTISSA + 1, sign)
    significand = magnitude & (2**_MANTISSA - 1) | 2**_MANTISSA
    rounded = (significand + (one << dropped - 1) - 1 + ((significand >> dropped) & 1)) >> dropped
    f.give(sign | f.minimum(((stored - 1) << mantissa_bits) + rounded, infinity))


def _truncation(name: str, source: str, mantissa_bits: int, bias: int) -> str:
    # A bfloat is returned in the same register as a half.
    widen = "fpext float %x to double" if source == "float" else "bitcast double %x to double"
    return f"""define half @{name}({source} %x) nounwind {{
  %wide = {widen}
  %bits = bitcast double %wide to i64
  %word = call i64 @{narrow.name}(i64 %bits, i64 {mantissa_bits}, i64 {bias})
  %short = trunc i64 %word to i16
  %result = bitcast i16 %short to half
  ret half %result
}}"""


_EXTENSION = """define float @__extendhfsf2(half %x) nounwind {
  %short = bitcast half %x to i16
  %bits = sext i16 %short to i32
  %sign = and i32 %bits, u0x80000000
  %magnitude = and i32 %bits, u0x7FFF
  %special = icmp uge i32 %magnitude, u0x7C00
  %rebias = select i1 %special, i32 u0x70000000, i32 u0x38000000
  %shifted = shl i32 %magnitude, 13
  %normal = add i32 %shifted, %rebias
  %units = sitofp i32 %magnitude to float
  %scaled = fmul float %units, 0x3E70000000000000
  %denormal = bitcast float %scaled to i32
  %tiny = icmp ult i32 %magnitude, u0x400
  %unsigned = select i1 %tiny, i32 %denormal, i32 %normal
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}"""

_TRUNCATIONS = {
    "__truncsfhf2": ("float", 10, 15),
    "__truncdfhf2": ("double", 10, 15),
    "__truncsfbf2": ("float", 7, 127),
    "__truncdfbf2": ("double", 7, 127),
}
CONVERSIONS = (*_TRUNCATIONS, "__extendhfsf2")


def add_conversions(library: Library) -> None:
    library.add(narrow)
    library.definitions["__extendhfsf2"] = _EXTENSION
    library.definitions.update({name: _truncation(name, *form) for name, form in _TRUNCATIONS.items()})
