"""What a program launches. A report holds no device memory, so it can outlive its program."""

from dataclasses import dataclass, field


@dataclass
class LaunchReport:
    name: str
    bytes: int  # each array read or written once
    missed: str = ""  # why it is not fused, if it is not
    recipe: str = ""  # where a fused kernel's recipe is from


@dataclass
class Report:
    name: str
    launches: list[LaunchReport] = field(default_factory=list)

    @property
    def bytes(self) -> int:
        return sum(launch.bytes for launch in self.launches)

    def __str__(self) -> str:
        count = len(self.launches)
        lines = [f"{self.name}: {count} launch{'es' * (count != 1)}, {self.bytes:,} bytes"]
        for launch in self.launches:
            note = f"not fused: {launch.missed}" if launch.missed else f"recipe: {launch.recipe}"
            lines.append(f"{launch.bytes:16,}  {launch.name}, {note}")
        return "\n".join(lines)
