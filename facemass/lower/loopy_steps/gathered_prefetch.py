"""`add_prefetch` for an array that is read through an index array.

loopy fetches a box of the array, and a gather has none. So the values are fetched as the loops see
them: `vec[sources[iel], j]` becomes a rule of `iel` and `j`, which is precomputed.
"""

from collections.abc import Sequence
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict
from loopy.symbolic import IdentityMapper, get_dependencies
from pymbolic.typing import Expression

from facemass.errors import RecipeError
from facemass.kernel.expressions import name_of, replace_reads, substitute

# The keywords of add_prefetch that precompute has under another name.
_RENAMED = {"dim_arg_names": "precompute_inames", "fetch_outer_inames": "precompute_outer_inames"}


def add_prefetch(
    program: lp.TranslationUnit, var_name: str, sweep_inames: Sequence[str] = (), **options: Any
) -> lp.TranslationUnit:
    kernel = program.default_entrypoint
    new_name = kernel.get_var_name_generator()
    gathers = _Gathers(kernel, var_name, new_name(f"{var_name}_fetch_rule"))
    statements = [s.with_transformed_expressions(gathers) for s in kernel.instructions]
    if not gathers.rules:
        return lp.add_prefetch(program, var_name, sweep_inames, **options)
    if len(gathers.rules) > 1:
        raise RecipeError(f"{var_name} is gathered in several ways; fetch one with precompute")

    # loopy lays work-items along the strides of a fetch, and cannot find those of a gather. So it
    # plans for a direct read, in a placeholder that also carries the rule's arguments along.
    ((rule, direct),) = gathers.rules.items()
    placeholder = p.Variable(new_name("gather"))
    stand_in = rule.copy(expression=placeholder(direct, *map(p.Variable, rule.arguments)))
    rules = constantdict({**kernel.substitutions, rule.name: stand_in})
    program = program.with_kernel(kernel.copy(instructions=statements, substitutions=rules))

    options = {"default_tag": None} | {_RENAMED.get(key, key): v for key, v in options.items()}
    options["temporary_name"] = options.get("temporary_name") or new_name(f"{var_name}_fetch")
    dtype = kernel.get_var_descriptor(var_name).dtype
    program = lp.precompute(program, rule.name, sweep_inames, dtype=dtype, **options)
    program = lp.expand_subst(program, f"... > id:{rule.name}")

    kernel, restore = program.default_entrypoint, _Restore(placeholder, rule)
    statements = [s.with_transformed_expressions(restore) for s in kernel.instructions]
    return program.with_kernel(kernel.copy(instructions=statements))


class _Gathers(IdentityMapper):
    """Replaces each gather from one array by a call of a rule, and collects those rules."""

    def __init__(self, kernel: lp.LoopKernel, array: str, rule_name: str) -> None:
        super().__init__()
        self.kernel, self.array, self.rule_name = kernel, array, rule_name
        self.rules: dict[lp.SubstitutionRule, Expression] = {}  # each with its direct read

    def map_if(self, expr: p.If, *conditions: Expression) -> Expression:
        return p.If(
            self.rec(expr.condition, *conditions),
            self.rec(expr.then, *conditions, expr.condition),
            self.rec(expr.else_, *conditions, p.LogicalNot(expr.condition)),
        )

    def map_subscript(self, expr: p.Subscript, *conditions: Expression) -> Expression:
        if name_of(expr) != self.array or not _reads_array(self.kernel, expr.index):
            return super().map_subscript(expr, *conditions)
        # Where a mask skips the read, the index may be anything, so the fetch must skip it too.
        value: Expression = expr
        for condition in reversed(conditions):
            value = p.If(condition, value, 0)
        parameters = _Parameters(self.kernel, self.rule_name)
        body = parameters(value)
        rule = lp.SubstitutionRule(self.rule_name, tuple(parameters.names.values()), body)
        self.rules[rule] = expr.aggregate[_without_lookups(parameters(expr).index_tuple)]
        return p.Variable(self.rule_name)(*parameters.names)


class _Parameters(IdentityMapper):
    """Names each index that follows from the loops alone."""

    def __init__(self, kernel: lp.LoopKernel, prefix: str) -> None:
        super().__init__()
        self.kernel, self.prefix = kernel, prefix
        self.names: dict[Expression, str] = {}

    def map_subscript(self, expr: p.Subscript) -> Expression:
        index = (
            self.rec(i) if _reads_array(self.kernel, i) else self._named(i)
            for i in expr.index_tuple
        )
        return p.Subscript(expr.aggregate, tuple(index))

    def map_variable(self, expr: p.Variable) -> Expression:
        return self._named(expr)

    def _named(self, index: Expression) -> Expression:
        if get_dependencies(index).isdisjoint(self.kernel.all_inames()):
            return index
        return p.Variable(self.names.setdefault(index, f"{self.prefix}_{len(self.names)}"))


class _Restore(IdentityMapper):
    def __init__(self, placeholder: p.Variable, rule: lp.SubstitutionRule) -> None:
        super().__init__()
        self.placeholder, self.rule = placeholder, rule

    def map_call(self, expr: p.Call) -> Expression:
        if expr.function != self.placeholder:
            return super().map_call(expr)
        _, *arguments = expr.parameters
        return substitute(
            self.rule.expression, dict(zip(self.rule.arguments, arguments, strict=True))
        )


def _without_lookups(index: Expression) -> Expression:
    """As if each index array counted up along its last axis."""
    return replace_reads(index, lambda lookup: _without_lookups(lookup.index_tuple[-1]))


def _reads_array(kernel: lp.LoopKernel, index: Expression) -> bool:
    return any(isinstance(kernel.arg_dict.get(n), lp.ArrayArg) for n in get_dependencies(index))
