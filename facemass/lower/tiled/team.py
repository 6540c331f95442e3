"""A team: a warp group of a ping-pong pipeline, which takes tiles and waits for no other."""

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.statements import GROUPS, LANE, Statements, turns_of
from facemass.codegen.tags import HasTensorCores
from facemass.kernel.tags import find_tag

_SMALL_TEAM = 128  # work-items


class Team:
    """Teams keep step on a device without tensor cores: OpenCL's barrier is the whole group's."""

    def __init__(
        self,
        code: Statements,
        teams: int,
        threads: int,
        in_scratch: bool = False,
        is_free: bool = False,
    ) -> None:
        """A lone team is an ordinary work-group, unless it `is_free` to run as several would."""
        self.code, self.teams, self.threads, self.in_scratch = code, teams, threads, in_scratch
        self.by_itself = (is_free or teams > 1) and bool(find_tag(code.kernel, HasTensorCores))
        self.number: Expression = 0
        self.lane: Expression = LANE
        if is_free or teams > 1:
            self.number = code.let("team", self.uniform(LANE // threads))
            self.lane = code.let("team_lane", LANE % threads)
        self.leads = p.Comparison(self.lane, "==", 0)

    def uniform(self, value: Expression) -> Expression:
        """Shows NVIDIA's compiler that a warp's lanes agree on it, which spares their registers."""
        return intrinsic("of_first_lane", value) if self.by_itself else value

    def first_tile(self, group: Expression) -> Expression:
        return self.teams * group + self.number

    def turns(self, group: Expression, tiles: Expression) -> p.Variable:
        """The most tiles that the team may get."""
        in_step = turns_of((tiles + self.teams - 1) // self.teams, group)
        return self.code.let("nturns", tiles if self.by_itself else in_step)

    def leave_after_last(self, tile: p.Variable, tiles: p.Variable) -> None:
        if self.by_itself:
            self.code.c_instruction([f"if ({tile} >= {tiles}) break;"], [tile, tiles], tile)

    def meet(self, before_overwriting: bool = False) -> None:
        """A barrier between two phases."""
        if self.by_itself:
            self.barrier()
        elif self.teams * self.threads > 1:
            self.code.barrier("global" if before_overwriting or self.in_scratch else "local")

    def barrier(self, *before: str) -> None:
        """`before` is NVIDIA's instructions for each work-item."""
        if self.by_itself:
            wait = f'__asm__ volatile("{self._wait()}" :: "r"({self.number} + 1) : "memory");'
            self.code.c_instruction([*before, wait], [self.number], self.number)
        else:
            self.code.barrier()

    def _wait(self) -> str:
        """PTX that waits at the barrier %0.

        Named by a register, it reserves all 16 barriers, and a unit of 12.0 holds one group. One of
        9.0, the cards with warpgroups, holds four. Only small lone teams need more there, and the
        choice among constants would cost the others up to 22 registers.
        """
        cores = find_tag(self.code.kernel, HasTensorCores)
        if cores and cores.warpgroups and (self.teams > 1 or self.threads > _SMALL_TEAM):
            return f"bar.sync %0, {self.threads};"
        each = (
            f"setp.eq.s32 p, %0, {name}; @p bar.sync {name}, {self.threads};"
            for name in range(1, self.teams + 1)
        )
        return f"{{.reg .pred p; {' '.join(each)}}}"


class TileScheduler:
    """A static scheduler, which assigns the tiles round robin."""

    needs_barrier = False  # between `tell_team` and `tile_after`

    def __init__(self, team: Team) -> None:
        self.team, self.code = team, team.code

    def ask(self, tiles: p.Variable) -> None:
        """Asks for the team's next tile. It is called once for each tile that the team takes."""

    def tell_team(self) -> None:
        """Shares the answer with the team, which can read it after its next barrier."""

    def tile_after(self, tile: Expression) -> Expression:
        return tile + self.team.teams * GROUPS


class DynamicScheduler(TileScheduler):
    """The team that asks first gets the next tile, since some units get more of the memory's time.

    A launch draws as many tickets as it has tiles, and the last one puts the counter back to zero.
    """

    needs_barrier = True

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.counter = self.code.scratch("counter", np.dtype(np.int32), 1)
        self.ticket = self.code.let("ticket", 0)
        self.tickets = self.code.variable("tickets", np.int32, (team.teams,), local=True)

    def ask(self, tiles: p.Variable) -> None:
        draw = (
            f'__asm__ volatile("atom.global.inc.u32 %0, [%1], %2;" : "=r"({self.ticket})'
            f' : "l"({self.counter}), "r"({tiles} - 1));'
        )
        with self.code.when(self.team.leads):
            self.code.c_instruction([draw], [self.counter, tiles], self.ticket)

    def tell_team(self) -> None:
        with self.code.when(self.team.leads):
            self.code.assign(self.tickets[self.team.number], self.ticket)

    def tile_after(self, tile: Expression) -> Expression:
        return super().tile_after(self.tickets[self.team.number])


def tile_scheduler(team: Team, by_tickets: bool) -> TileScheduler:
    return (DynamicScheduler if by_tickets and team.by_itself else TileScheduler)(team)
