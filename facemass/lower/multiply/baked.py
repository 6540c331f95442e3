"""Multiplies with the matrix entries as literals, so that zeros cost nothing."""

from facemass.codegen.literals import multiply_adds, row_shares
from facemass.graph.regions import Region
from facemass.lower.multiply.lines import Line, alike_stacks, lines_of, vectors_of
from facemass.lower.tiled.group import Group
from facemass.schedule.multipliers import Baked


def bake(group: Group, baked: Baked, region: Region) -> None:
    def entries(line: Line, nodes: int) -> list[str]:
        # For `tiles[start + n]`, NVIDIA's OpenCL compiler keeps each entry's address in a register.
        return [f"({group.tiles} + {line.start})[{line.stride * node}]" for node in range(nodes)]

    for stack in alike_stacks(group, region):
        first, matrix = stack.first, baked.factored(stack, group.dtype)
        widths = [block.values.shape[1] for block in first.matrices]
        for share in row_shares(matrix, baked.shares(stack, group.schedule.team)):
            passes = group.crew.passes(vectors_of(stack), group.elements, first.outer, first.inner)
            with passes.jobs() as job:
                operands, results = lines_of(group, stack, *job.place)
                sources = [x for run in zip(operands, widths, strict=True) for x in entries(*run)]
                targets = [x for run in results for x in entries(run, first.rows)]
                lines = multiply_adds(matrix, share, sources.__getitem__, targets.__getitem__)
                reads = [group.tiles, *(line.start for line in (*operands, *results))]
                group.code.c_instruction(lines, reads, writes=group.tiles[0])
