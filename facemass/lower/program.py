"""Lowers a schedule: hands it to its pipeline, and makes a loopy program of what that writes."""

import loopy as lp

from facemass.codegen.intrinsics import define_intrinsics
from facemass.codegen.statements import Statements
from facemass.codegen.tags import Dispatch
from facemass.device import Device
from facemass.lower.arrays import GlobalMemory
from facemass.lower.direct.stream import stream
from facemass.lower.direct.walk import walk
from facemass.lower.tiled import pipelines as tiled
from facemass.lower.tiled.relay import relay
from facemass.schedule import pipelines
from facemass.schedule.schedule import Schedule
from facemass.schedule.streaming import Streaming

_WRITERS = {
    pipelines.Single: tiled.single,
    pipelines.Private: tiled.private,
    pipelines.Persistent: tiled.persistent,
    pipelines.DoubleBuffered: tiled.double_buffered,
    pipelines.Conveyed: tiled.conveyed,
    pipelines.Relay: relay,
    pipelines.Stream: stream,
    pipelines.Walk: walk,
}


def lower(program: lp.TranslationUnit, schedule: Schedule, device: Device) -> lp.TranslationUnit:
    code, pipeline = (
        Statements(program.default_entrypoint.copy(loop_priority=frozenset())),
        schedule.pipeline,
    )
    memory = GlobalMemory(code, schedule)
    _WRITERS[type(pipeline)](schedule, memory, device)
    kernel = code.build(code.take())
    if not isinstance(pipeline, pipelines.Private):
        tiles = (
            Streaming(schedule).runs if isinstance(pipeline, pipelines.Stream) else pipeline.teams
        )
        limits = pipeline.groups_per_unit, schedule.registers, memory.alignment
        kernel = kernel.tagged(Dispatch(tiles * schedule.elements, *limits))
    return define_intrinsics(program.with_kernel(kernel))
