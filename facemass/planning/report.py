"""What a program launches. A report holds no device memory, so it can outlive its program."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class LaunchReport:
    name: str
    bytes: int  # each array read or written once
    missed: str = ""  # why it is not fused, if it is not
    recipe: str = ""  # where a fused kernel's recipe is from
    steps: list[Any] = field(default_factory=list)

    def __str__(self) -> str:
        note = f"not fused: {self.missed}" if self.missed else f"recipe: {self.recipe}"
        return f"{self.bytes:16,} bytes  {self.name}, {note}"


@dataclass
class Report:
    name: str
    launches: list[LaunchReport] = field(default_factory=list)

    @property
    def bytes(self) -> int:
        return sum(launch.bytes for launch in self.launches)

    def __str__(self) -> str:
        count = len(self.launches)
        title = f"{self.name}: {count} launch{'es' * (count != 1)}, {self.bytes:,} bytes"
        return "\n".join([title, *map(str, self.launches)])
