"""Hands a region to the multiplier that the schedule has chosen for it."""

from facemass.graph.regions import Region
from facemass.lower.multiply.baked import bake
from facemass.lower.multiply.register_tiles import tile_registers
from facemass.lower.multiply.tensor_cores import RegionWriter, Release
from facemass.lower.tiled.group import Group
from facemass.schedule.multipliers import Baked, RegisterTiles
from facemass.schedule.tensor_cores import TensorCores

__all__ = ["Release", "multiply"]


def multiply(group: Group, phase: int, region: Region) -> list[Release]:
    """If the region holds its results, it returns what writes them after the next barrier."""
    match group.schedule.multiplier(region.number):
        case TensorCores() as shape:
            holds = region.number in group.schedule.holding
            releases = [
                RegionWriter(group, *part).write(phase, holds) for part in shape.each_part(region)
            ]
            return releases if holds else []
        case Baked() as baked:
            bake(group, baked, region)
        case RegisterTiles() as blocks:
            tile_registers(group, blocks, region)
    return []
