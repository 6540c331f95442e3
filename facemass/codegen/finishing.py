"""What the engine does to every program after its last step."""

import loopy as lp
from loopy.kernel.data import GroupInameTag, LocalInameTag, UnrollHintTag

from facemass.codegen.tags import Note


def add_inames_for_unused_hw_axes(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """Gives each statement, for each hardware axis it lacks, the iname that the result has there.

    loopy's function of this name gives up where an axis has several inames, as after a prefetch.
    """
    kernel = program.default_entrypoint

    def axes_of(statement: lp.InstructionBase) -> dict[object, str]:
        return {
            tag: iname
            for iname in statement.within_inames | statement.reduction_inames()
            for tag in kernel.iname_tags_of_type(iname, (GroupInameTag, LocalInameTag))
        }

    wanted: dict[object, str] = {}
    for statement in kernel.instructions:
        if set(statement.assignee_var_names()) & set(kernel.arg_dict):
            wanted |= axes_of(statement)

    statements = []
    for statement in kernel.instructions:
        lacking = {wanted[axis] for axis in wanted.keys() - axes_of(statement).keys()}
        if lacking:
            statement = statement.copy(within_inames=statement.within_inames | lacking)
        statements.append(statement)
    return program.with_kernel(kernel.copy(instructions=statements))


def drop_slabs(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """PoCL miscompiles barriers inside the branches that slabs make, and writes out of bounds."""
    kernel = program.default_entrypoint
    if not any(any(slabs) for slabs in kernel.iname_slab_increments.values()):
        return program
    note = Note("slabs were dropped, because PoCL miscompiles them")
    no_slabs = type(kernel.iname_slab_increments)()
    return program.with_kernel(kernel.copy(iname_slab_increments=no_slabs).tagged(note))


def double_barriers(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """PoCL miscompiles a loop over tiles whose barriers each stand alone."""
    kernel, statements = program.default_entrypoint, list[lp.InstructionBase]()
    for statement in kernel.instructions:
        if isinstance(statement, lp.BarrierInstruction):
            statements.append(twin := statement.copy(id=f"before_{statement.id}"))
            statement = statement.copy(depends_on=frozenset([twin.id]))
        statements.append(statement)
    return program.with_kernel(kernel.copy(instructions=statements))


def drop_unroll_hints(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """A tiled kernel is unrolled for a GPU's registers. PoCL can take a minute to compile that."""
    kernel = program.default_entrypoint
    inames = {
        name: iname.without_tags(iname.tags_of_type(UnrollHintTag))
        for name, iname in kernel.inames.items()
    }
    return program.with_kernel(kernel.copy(inames=inames))
