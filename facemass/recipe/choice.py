"""Chooses the recipe for a problem: the first, in rank order, that fits the device and verifies."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from facemass.cache import library_version
from facemass.device import Device
from facemass.errors import NotApplicable, OtherMatrix, RecipeError, RecipeWarning, WrongResult
from facemass.kernel.problem import Problem
from facemass.recipe.library import Library, Places, is_shipped
from facemass.recipe.ranking import Ranked, rank
from facemass.recipe.structure import Kinship
from facemass.schedule.step import Step, folds, needs_tensor_cores
from facemass.search.default import default_recipes, most_registers, outranks_default

Built = TypeVar("Built")
FAMILY_LOCAL_BYTES = 48 * 1024  # the most with which a set for a family of GPUs is tuned
_MOST_SPILLED_BYTES = 80  # of a work-item, before the next default is tried


@dataclass(frozen=True)
class Preferences:
    """What the caller said about recipes."""

    recipes: Places = None
    recipe_set: str | None = None
    steps: tuple[Step, ...] | None = None
    computed: bool = False  # the default, whatever the files have


@dataclass(frozen=True)
class Choice:
    """The recipe that runs, where it is from, and why."""

    steps: list[Any]  # as `steps=` takes them
    source: str  # "file:line", "default" or "steps="
    reason: str
    rejected: tuple[str, ...] = ()  # each earlier candidate, and why it lost
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(
            [
                f"{self.source}: {self.reason}",
                *(f"  {step}" for step in self.steps),
                *(f"note: {note}" for note in self.notes),
                *(f"passed over: {loser}" for loser in self.rejected),
            ]
        )


def choose(
    problem: Problem,
    device: Device,
    elements: int,
    preferences: Preferences,
    attempt: Callable[[tuple[Step, ...]], Built],
    spills: Callable[[Built], int | None] = lambda _: None,
) -> tuple[Choice, Built]:
    """`attempt` builds a recipe, or raises a RecipeError that says why it cannot be used.

    `spills` tells the bytes that a work-item of a built kernel keeps outside of its registers.
    """
    if preferences.steps is not None:
        choice = Choice(_as_data(preferences.steps), "steps=", "given by the caller")
        return choice, attempt(preferences.steps)

    chooser = _Chooser(problem, device, elements, preferences, attempt, spills)
    if preferences.computed:
        return chooser.default("default", "no file was searched, so ")
    choice, built = chooser.first_that_works()
    if chooser.failures:
        message = f"{'; '.join(chooser.failures)}. Using {choice.source} for {problem}"
        warnings.warn(message, RecipeWarning, stacklevel=1)
    return choice, built


class Shortlist:
    """A kernel's entries in all places of search, and the chain of sets that applies."""

    def __init__(self, problem: Problem, device: Device, preferences: Preferences) -> None:
        self.problem, self.library = problem, Library(preferences.recipes)
        self.sets, kinship = self.library.sets(), Kinship(problem.kernel)
        self.structure, self.entries = kinship.structure, kinship.entries_in(self.library)
        self.named_set: str | None = None
        if (name := preferences.recipe_set) is None:
            self.chain = self.sets.chain(device)
            return
        self.named_set = uuid = self.sets.named(name)
        if not self.sets.declarations(uuid) and not self._is_in_a_file(uuid):
            raise self.sets.unknown(name)
        self.chain = self.sets.lineage(uuid)

    def _is_in_a_file(self, uuid: str) -> bool:
        return any(entry.recipe_set == uuid for entry in self.entries) or any(
            uuid in file.sets for file in self.library.files(self.problem.kernel.name)
        )

    def ranked(self, elements: int) -> Iterator[Ranked]:
        return rank(
            self.problem, elements, self.entries, self.chain, self.structure, self.named_set
        )

    def for_other_devices(self) -> list[str]:
        """Why recipes that the caller pointed to are not even candidates."""
        strangers = {
            (entry.alternatives[0].path, entry.recipe_set)
            for entry in self.entries
            if entry.recipe_set not in self.chain
        }
        return [
            f"{path}: the set {uuid} is not this device's; name it as the recipe set, or map the "
            "device to it in devices.hjson"
            for path, uuid in sorted(strangers)
            if any(map(path.is_relative_to, self.library.given))
        ]


@dataclass
class _Chooser(Generic[Built]):
    problem: Problem
    device: Device
    elements: int
    preferences: Preferences
    attempt: Callable[[tuple[Step, ...]], Built]
    spills: Callable[[Built], int | None]

    def __post_init__(self) -> None:
        self.shortlist = Shortlist(self.problem, self.device, self.preferences)
        self.rejected = self.shortlist.for_other_devices()
        self.failures: list[str] = []  # the rejections that deserve a warning

    def first_that_works(self) -> tuple[Choice, Built]:
        misfit: RecipeError | None = None
        for ranked in self.shortlist.ranked(self.elements):
            alternative = ranked.alternative
            named = ranked.exact and ranked.entry.recipe_set == self.shortlist.named_set
            if misfit and not named:
                break
            if objection := self._objection(ranked, named):
                self.rejected.append(f"{alternative.source}: {objection}")
                continue
            try:
                if alternative.fault:
                    raise alternative.fault
                if ranked.steps is None:
                    return self.default(alternative.source, f"{self._why(ranked)}, which says ")
                built = self.attempt(ranked.steps)
            except RecipeError as error:
                blamed = alternative.blame(error)
                binding = named and not self._is_guess(ranked)
                if binding and not isinstance(error, NotApplicable):
                    raise blamed from None
                misfit = blamed if binding else None
                self.rejected.append(str(blamed))
                if self._is_surprise(ranked, error):
                    self.failures.append(str(blamed))
                continue
            steps, notes = _as_data(ranked.steps), tuple(self._stamps(ranked))
            why = self._why(ranked)
            return Choice(steps, alternative.source, why, tuple(self.rejected), notes), built
        if misfit:
            raise misfit
        return self.default("default", "no recipe suits this device and shape, so ")

    def _is_guess(self, ranked: Ranked) -> bool:
        """Whether it is for another kernel, or for an element that the caller did not name."""
        entry = ranked.entry
        return entry.borrowed or bool(entry.key.element and not self.problem.element)

    def _is_surprise(self, ranked: Ranked, error: RecipeError) -> bool:
        if self._is_guess(ranked) or isinstance(error, OtherMatrix):
            return isinstance(error, WrongResult)
        # Most recipes were made for a matrix that is known in advance.
        is_as_tuned = ranked.exact and (self.problem.matrices or not self.problem.kernel.matrix)
        return bool(is_as_tuned) or not isinstance(error, NotApplicable)

    def _objection(self, ranked: Ranked, named: bool) -> str | None:
        if ranked.unmet:
            return f"it is for {' and '.join(ranked.unmet)}"
        if ranked.steps is None:
            return None
        if needs_tensor_cores(ranked.steps) and not (named or self.device.has_tensor_cores):
            return "it needs tensor cores, which take NVIDIA's driver and compute capability 8.0"
        if self.shortlist.named_set or not is_shipped(ranked.alternative.path):
            return None
        case = self._other_case(ranked)
        if case and not outranks_default(self.problem, self.device, self.elements, ranked.steps):
            return f"it was made for {case}, and the cost model ranks the default above it"
        return None

    def _other_case(self, ranked: Ranked) -> str | None:
        if not ranked.exact:
            return "another shape"
        if ranked.alternative.stands_in_for(self.problem):
            return "other factors or fields"
        if self._is_for_a_namesake(ranked):
            return "another structure"
        return "cards with lower limits" if self._never_met_the_default(ranked) else None

    def _never_met_the_default(self, ranked: Ranked) -> bool:
        """A family's recipes won without tensor cores, and with less room for folded tiles."""
        device = self.device
        declarations = self.shortlist.sets.declarations(ranked.entry.recipe_set)
        is_for_gpus = device.type == "gpu" and any(declared.is_family for declared in declarations)
        exceeds_limits = device.has_tensor_cores or device.local_memory > FAMILY_LOCAL_BYTES
        if not (is_for_gpus and exceeds_limits):
            return False
        default = default_recipes(self.problem, self.device, self.elements)[0]
        return needs_tensor_cores(default) or folds(default)

    def _is_for_a_namesake(self, ranked: Ranked) -> bool:
        theirs, ours = ranked.alternative.structure, self.shortlist.structure
        return bool(theirs and ours and theirs != ours.signature)

    def default(self, source: str, lead: str) -> tuple[Choice, Built]:
        reason = f"{lead}the default is computed from the shape and the device's limits"
        working: list[tuple[int, tuple[Step, ...], Built]] = []
        for steps in default_recipes(self.problem, self.device, self.elements):
            if working and most_registers(steps) <= most_registers(working[-1][1]):
                continue  # It would spill as much.
            try:
                built = self.attempt(steps)
            except RecipeError as error:
                self.rejected.append(f"a faster default: {error}")
                if not isinstance(error, NotApplicable):
                    self.failures.append(self.rejected[-1])
                continue
            working.append((self.spills(built) or 0, steps, built))
            if working[-1][0] <= _MOST_SPILLED_BYTES:
                break
        if not working:
            raise RecipeError(f"nothing works for {self.problem}: {self.rejected[-1]}")
        (_, steps, built), *others = sorted(working, key=lambda outcome: outcome[0])
        self.rejected += ["another default: it needs too many registers" for _ in others]
        return Choice(_as_data(steps), source, reason, tuple(self.rejected)), built

    def _why(self, ranked: Ranked) -> str:
        entry, count = ranked.entry, ranked.alternative.elements
        shape = "the exact shape" if ranked.exact else "the nearest shape, adapted"
        bucket = f", for about {count:,} elements" if count else ""
        name = self.shortlist.sets.describe(entry.recipe_set)
        origin = ", made for a kernel of the same structure" if entry.borrowed else ""
        return f'entry {entry.key} of the set "{name}" ({shape}{bucket}){origin}'

    def _stamps(self, ranked: Ranked) -> Iterator[str]:
        if self._is_for_a_namesake(ranked):
            yield "it was made for a kernel of this name and another structure"
        for tool, version in (("loopy", library_version("loopy")), ("driver", self.device.driver)):
            if str(stamp := ranked.alternative.measured.get(tool, version)) != version:
                yield f"it was measured with {tool} {stamp}, and this is {version}"


def _as_data(steps: tuple[Step, ...]) -> list[Any]:
    return [step.as_data() for step in steps]
