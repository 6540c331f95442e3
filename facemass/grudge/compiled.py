"""A program as a function of arraycontext's containers."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pyopencl as cl
import pyopencl.array as cla
import pytato as pt
from arraycontext.container.traversal import rec_keyed_map_array_container
from arraycontext.impl.pyopencl.taggable_cl_array import TaggableCLArray
from arraycontext.impl.pytato.utils import get_cl_axes_from_pt_axes

from facemass.grudge.exchange import Exchange
from facemass.planning.program import Program

Names = Mapping[Hashable, str]  # of a container's arrays, by their keys


class CompiledFunction:
    """arraycontext's takes longer to wrap the results than a program takes to launch."""

    def __init__(
        self,
        actx: Any,
        program: Program,
        nodes: Mapping[str, pt.Array],
        exchanges: Sequence[Exchange],
        input_id_to_name_in_program: Names,
        output_id_to_name_in_program: Names,
        output_template: Any,
    ) -> None:
        """The program's first outputs are those of the `nodes`."""
        self._actx, self._program, self._exchanges = actx, program, exchanges
        self._inputs = input_id_to_name_in_program
        # The traced results would keep their whole graph alive, for each collection to search.
        self._template = rec_keyed_map_array_container(
            lambda _, x: pt.make_placeholder("result", x.shape, x.dtype), output_template
        )
        outputs = {
            name: (number, x.tags, x.axes, get_cl_axes_from_pt_axes(x.axes))
            for number, (name, x) in enumerate(nodes.items())
        }
        self._outputs = {keys: outputs[name] for keys, name in output_id_to_name_in_program.items()}
        self._flags: dict[int, Any] = {}  # They take longer to find than a launch does.

    def __call__(self, given: Mapping[Hashable, Any]) -> Any:
        def wrapped(keys: Hashable, _: object) -> pt.DataWrapper:
            number, tags, axes, frozen_axes = self._outputs[keys]
            if number not in self._flags:
                self._flags[number] = results[number].flags
            data = _tagged(results[number], actx.queue, tags, frozen_axes, self._flags[number])
            return pt.DataWrapper(data, data.shape, axes=axes, tags=tags)

        actx = self._actx
        inputs = {
            self._inputs[keys]: leaf.data if isinstance(leaf, pt.DataWrapper) else leaf
            for keys, leaf in given.items()
        }
        start = cl.enqueue_marker(actx.queue) if actx.profile_kernels else None
        try:
            results = self._program(inputs)
        finally:
            for exchange in self._exchanges:
                exchange.results = None
        if start:
            actx._add_profiling_events(start, cl.enqueue_marker(actx.queue), self._program.name)
        return rec_keyed_map_array_container(wrapped, self._template)


def _tagged(
    array: cla.Array, queue: cl.CommandQueue, tags: Any, axes: Any, flags: Any
) -> TaggableCLArray:
    return TaggableCLArray(
        None, array.shape, array.dtype, allocator=array.allocator, data=array.base_data,
        offset=array.offset, strides=array.strides, events=array.events, axes=axes, tags=tags,
        _flags=flags, _fast=True, _size=array.size, _context=array.context, _queue=queue,
    )  # fmt: skip
