"""Gives operators and functions the meaning that they have in Python, where C's differs."""

from collections.abc import Mapping
from dataclasses import replace

import pymbolic.primitives as p
from loopy.symbolic import UncachedIdentityMapper
from pymbolic.typing import Expression

from facemass.kernel.definition import Kernel
from facemass.kernel.expressions import name_in, operands_of
from facemass.kernel.functions import FUNCTIONS
from facemass.kernel.source import Mistake
from facemass.kernel.temporaries import Temporaries

Scope = Mapping[str, Expression]  # what a rule's parameters and the reduced loops stand for

_CONDITIONS = (p.Comparison, p.LogicalAnd, p.LogicalOr, p.LogicalNot)
_ON_INTEGERS = {
    p.FloorDiv: "//", p.Remainder: "%", p.LeftShift: "<<", p.RightShift: ">>",
    p.BitwiseAnd: "&", p.BitwiseOr: "|", p.BitwiseXor: "^",
}  # fmt: skip


class Arithmetic(UncachedIdentityMapper):
    def __init__(self, kernel: Kernel, temporaries: Temporaries) -> None:
        super().__init__()
        self.kernel, self.temporaries = kernel, temporaries

    def is_integer(self, expr: Expression) -> bool:
        if isinstance(expr, p.Subscript | p.Variable):
            name = name_in(expr)
            known = self.kernel.arrays.get(name) or self.temporaries.declared.get(name)
            return known is None or known.is_integer
        if isinstance(expr, _CONDITIONS):
            return True
        if isinstance(expr, float | p.Quotient | p.Call):
            return False
        return all(map(self.is_integer, operands_of(expr)[isinstance(expr, p.If) :]))

    def _real(self, expr: Expression) -> Expression:
        """Where C would otherwise work on integers."""
        if isinstance(expr, int):
            return float(expr)
        return p.Product((1.0, expr)) if self.is_integer(expr) else expr

    def function(self, name: str, arguments: tuple[Expression, ...]) -> Expression:
        on_integers = all(map(self.is_integer, arguments))
        match name, arguments:
            case "fmax" | "fmin", (_, _, *_) if on_integers:
                return (p.Max if name == "fmax" else p.Min)(arguments)
            case "fmax" | "fmin", (first, second, third, *others):
                return self.function(name, (self.function(name, (first, second)), third, *others))
            case "abs", (x,) if on_integers:
                return p.Max((x, -x))
            case "sign", (x,):
                return p.If(p.Comparison(x, ">", 0), 1, p.If(p.Comparison(x, "<", 0), -1, 0))
            case "pow" | "power", (base, exponent):
                return self._power(base, exponent)
        if name not in FUNCTIONS:
            known = ", ".join(sorted({*FUNCTIONS, "max", "min", "pow", "sign"}))
            hint = f"write {name}[...]" if name in self.kernel.arrays else f"those are {known}"
            raise Mistake(f"{name} is no rule and no function; {hint}")
        if len(arguments) != (count := getattr(FUNCTIONS[name], "nin", 1)):
            raise Mistake(f"{name} takes {count} arguments, not {len(arguments)}")
        return p.Call(p.Variable(name), tuple(map(self._real, arguments)))

    def _power(self, base: Expression, exponent: Expression) -> Expression:
        if isinstance(exponent, int) and exponent >= 0:
            return base**exponent if isinstance(base, int) else p.Power(base, exponent)
        return p.Power(self._real(base), self._real(exponent))

    def map_power(self, expr: p.Power, scope: Scope) -> Expression:
        return self._power(self.rec(expr.base, scope), self.rec(expr.exponent, scope))

    def map_quotient(self, expr: p.Quotient, scope: Scope) -> Expression:
        numerator, denominator = (self.rec(operand, scope) for operand in operands_of(expr))
        if self.is_integer(denominator):
            numerator = self._real(numerator)
        return p.Quotient(numerator, denominator)

    def _on_integers(self, expr: Expression, scope: Scope) -> Expression:
        operands, sign = (
            tuple(self.rec(x, scope) for x in operands_of(expr)),
            _ON_INTEGERS[type(expr)],
        )
        if not all(map(self.is_integer, operands)):
            raise Mistake(f"{sign} is for integers" + "; a power is written **" * (sign == "^"))
        if sign in "&|" and all(isinstance(operand, _CONDITIONS) for operand in operands):
            return (p.LogicalAnd if sign == "&" else p.LogicalOr)(operands)
        return type(expr)(operands) if sign in "&|^" else type(expr)(*operands)

    map_floor_div = map_remainder = map_left_shift = map_right_shift = _on_integers
    map_bitwise_and = map_bitwise_or = map_bitwise_xor = _on_integers

    def map_product(self, expr: p.Product, scope: Scope) -> Expression:
        factors = tuple(f for f in (self.rec(child, scope) for child in expr.children) if f != 1)
        return p.Product(factors) if len(factors) > 1 else factors[0] if factors else 1

    def map_if(self, expr: p.If, scope: Scope) -> Expression:
        mapped = super().map_if(expr, scope)
        if isinstance(mapped.condition, int):
            return mapped.then if mapped.condition else mapped.else_
        array = self.kernel.arrays.get(name_in(mapped.condition))
        if isinstance(mapped.condition, _CONDITIONS) or (array and array.kind == "mask"):
            return mapped
        # loopy casts a condition to char, which makes 0.5 and 256 false.
        return replace(mapped, condition=p.Comparison(mapped.condition, "!=", 0))
