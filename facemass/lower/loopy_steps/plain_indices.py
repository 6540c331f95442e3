"""Lets loopy prefetch a factor of a whole element, whose index a pipeline has given a name."""

import loopy as lp
import pymbolic.primitives as p
from loopy.symbolic import get_dependencies
from pymbolic.typing import Expression

from facemass.kernel.expressions import name_of, replace_reads, substitute


def with_plain_indices(program: lp.TranslationUnit, array: str) -> lp.TranslationUnit:
    """Writes out the array's indices, where they follow from the loops around all statements."""
    kernel = program.default_entrypoint
    outer = frozenset.intersection(*(x.within_inames for x in kernel.instructions))
    writers, known = kernel.writer_map(), dict[str, Expression]()
    for statement in kernel.instructions:
        if isinstance(statement, lp.Assignment) and isinstance(statement.assignee, p.Variable):
            name, value = statement.assignee.name, statement.expression
            if len(writers[name]) == 1 and get_dependencies(value) <= outer | known.keys():
                known[name] = substitute(value, known)

    def plain(read: p.Subscript) -> Expression:
        is_known = name_of(read) == array and get_dependencies(read.index) <= outer | known.keys()
        return substitute(read, known) if is_known else read

    statements = [
        statement.with_transformed_expressions(lambda x: replace_reads(x, plain))
        for statement in kernel.instructions
    ]
    return program.with_kernel(kernel.copy(instructions=statements))
