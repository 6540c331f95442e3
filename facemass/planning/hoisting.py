"""Rewrites f(u[i], v[i]) as f(u, v)[i], where that makes one array of several.

A solver applies its equation of state on each side of each kind of face. As one array in the
volume, that work can be stored. Where it is not, a kernel does just what it did before.
"""

from collections import defaultdict
from collections.abc import Sequence

from facemass.graph.dag import in_order
from facemass.planning.arrays import Array, Map, Shape, Take
from facemass.planning.operations import filled, is_gather, only_value

# Gathers that follow one another: the shape of each, and its indices.
Path = tuple[tuple[Shape, tuple[Array, ...]], ...]


def with_gathers_last(outputs: Sequence[Array]) -> list[Array]:
    order = in_order(outputs, lambda array: () if array.is_constant else array.operands)
    forms: dict[Array, tuple[Array, Path]] = {}
    paths = defaultdict[Array, set[Path]](set)
    for array in order:
        source, path = forms[array] = _form(array, forms)
        paths[source].add(path)

    # What only boundaries need is less work there than in the volume.
    shared = {x for x, found in paths.items() if found - {()} and _is_shared(x, found)}
    new, first = dict[Array, Array](), dict[object, Array]()
    for array in in_order([*outputs, *shared], lambda x: _needs(x, forms, shared)):
        source, path = forms.get(array, (array, ()))
        if path and source in shared:
            new[array] = new[source]
            for shape, indices in path:
                new[array] = Take(shape, array.dtype, (new[array], *indices))
        else:
            new[array] = array.with_operands(tuple(new.get(x, x) for x in array.operands))
            # As one array for a + b and b + a, a stress is symmetric.
            if isinstance(array, Map) and array.operation in ("add", "multiply"):
                key = array.operation, array.shape, frozenset(new[array].operands)
                new[array] = first.setdefault(key, new[array])
    return [new[array] for array in outputs]


def _needs(
    array: Array, forms: dict[Array, tuple[Array, Path]], shared: set[Array]
) -> Sequence[Array]:
    source, path = forms.get(array, (array, ()))
    return [source] if path and source in shared else () if array.is_constant else array.operands


def _form(array: Array, forms: dict[Array, tuple[Array, Path]]) -> tuple[Array, Path]:
    """An array, and the gathers that make this one of it."""
    if array.is_constant or array.is_number:
        return array, ()
    if isinstance(array, Take) and is_gather(array) and all(x.is_constant for x in array.indices):
        source, path = forms[array.source]
        return source, (*path, (array.shape, array.indices))
    if not isinstance(array, Map):
        return array, ()
    varying = {x: forms[x] for x in array.operands if not x.is_number and only_value(x) is None}
    kinds = {(x.shape, source.shape, path) for x, (source, path) in varying.items()}
    if len(kinds) != 1:
        return array, ()
    ((given, shape, path),) = kinds
    if not path or given != array.shape:
        return array, ()
    operands = (
        varying[x][0] if x in varying else filled(shape, only_value(x), x.dtype) if x.shape else x
        for x in array.operands
    )
    return Map(shape, array.dtype, tuple(operands), array.operation), path


def _is_shared(source: Array, paths: set[Path]) -> bool:
    rows = source.shape[-2:][:1]
    return len(paths) > 1 and any(not path or path[0][0][-2:][:1] >= rows for path in paths)
