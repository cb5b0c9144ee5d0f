"""What the command and its workers say to each other. Only the workers import PyTorch."""

from dataclasses import dataclass, field

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
UNTOUCHED = "left whole to PyTorch"


@dataclass
class Verdict:
    outcome: str
    message: str = ""
    samples: int | None = None
    """How many the case has, if the worker lived to count them."""
    foreign: frozenset[str] | None = None
    """The ATen operators that the sample ran, if the backend has a rule for none."""
    lost_device: bool = False


@dataclass
class Case:
    """An operator with a type, and how far through its samples the run is."""

    operator: str
    dtype: str
    samples: int = 1
    done: int = 0
    failures: int = 0
    foreign: set[frozenset[str]] = field(default_factory=set)
    """A sample that runs one of these sets of operators need not be traced."""

    def __str__(self) -> str:
        return f"{self.operator} {self.dtype} #{self.done}"

    def advance(self, verdict: Verdict) -> None:
        self.done += 1
        # After a crash on the first sample, only the second can tell how many there are.
        self.samples = max(self.samples, 2) if verdict.samples is None else verdict.samples
        if verdict.foreign is not None:
            self.foreign.add(verdict.foreign)
