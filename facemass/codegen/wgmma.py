"""Hopper's `wgmma`, with which four warps multiply their registers by a matrix in local memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from facemass.dialect import Dialect

WARPS, MAX_ROWS = 4, 256
_SHAPES_AND_TYPES = (("k16.f32.bf16.bf16", ", 0"), ("k8.f32.tf32.tf32", ""))  # for each word
_DESCRIPTOR_UNIT, _BLOCK_BYTES = 16, 128  # A block is 8 rows of 4 words.


def publish(dialect: Dialect) -> str:
    """A line of C, after which `wgmma` sees what the work-item has stored in local memory."""
    fence = f"{dialect.for_this_chip}fence.proxy.async.shared::cta;"
    return f'__asm__ volatile("{fence}\\n" ::: "memory");'


@dataclass(frozen=True)
class Instruction:
    """One instruction. Its registers are C expressions."""

    sums: Sequence[str]
    operand: Sequence[str]
    word: int  # as emit/mma.py splits floats
    offset: int  # in bytes, of the matrix's two blocks for the first 8 rows


def multiply(
    products: Sequence[Instruction], matrix: str, pitch: int, afresh: bool, dialect: Dialect
) -> Iterator[str]:
    """Lines of C. `matrix` is an address, and `pitch` the bytes from 8 rows to the next.

    All is in one statement, or the compiler might touch a register that is under way.
    """
    sums = list(dict.fromkeys(name for product in products for name in product.sums))
    strides = _BLOCK_BYTES // _DESCRIPTOR_UNIT << 16 | pitch // _DESCRIPTOR_UNIT << 32
    instructions, inputs, started, word = list[str](), list[str](), set[str](), None
    for product in products:
        # Only instructions of one shape may add to the same sums without a fence between them.
        if product.word != word:
            instructions.append("wgmma.fence.sync.aligned")
        word = product.word
        first, (kind, upright) = len(sums) + len(inputs), _SHAPES_AND_TYPES[word]
        own = ",".join(f"%{sums.index(name)}" for name in product.sums)
        operand = ",".join(f"%{first + n}" for n in range(4))
        adds = int(not afresh or product.sums[0] in started)
        instructions.append(
            f"wgmma.mma_async.sync.aligned.m64n{2 * len(product.sums)}{kind} "
            f"{{{own}}}, {{{operand}}}, %{first + 4}, {adds}, 1, 1{upright}"
        )
        inputs += [f'"r"(as_uint({name}))' for name in product.operand]
        inputs.append(f'"l"(descriptor + {product.offset // _DESCRIPTOR_UNIT})')
        started.add(product.sums[0])
    instructions += ["wgmma.commit_group.sync.aligned", "wgmma.wait_group.sync.aligned 0"]

    address = dialect.address(f"({matrix})")
    yield f"ulong descriptor = ({address} / {_DESCRIPTOR_UNIT} & 0x3fff) + {strides}ul;"
    yield from (f"float s{n}{'' if afresh else f' = {name}'};" for n, name in enumerate(sums))
    yield "__asm__ volatile("
    yield from (f'  "{dialect.for_this_chip}{instruction};\\n"' for instruction in instructions)
    yield "  : " + ", ".join(f'"{"=&" if afresh else "+"}f"(s{n})' for n in range(len(sums)))
    yield f"  : {', '.join(inputs)});"
    yield from (f"{name} {'+=' if afresh else '='} s{n};" for n, name in enumerate(sums))
