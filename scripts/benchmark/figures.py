"""What a measure reports, and how it is judged."""

import operator
from dataclasses import dataclass
from typing import Literal

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


@dataclass(frozen=True)
class Target:
    comparison: Literal["<", "<=", ">="]
    bound: float


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    target: Target | None = None
    detail: str = ""

    @property
    def missed(self) -> bool:
        return self.target is not None and not _COMPARISONS[self.target.comparison](self.value, self.target.bound)

    def __str__(self) -> str:
        value = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:,.2f}"
        target = f"{self.target.comparison} {self.target.bound:g} {self.unit}" if self.target else ""
        verdict = "" if self.target is None else "MISSED" if self.missed else "met"
        return f"{self.label:52} {value:>8} {self.unit:2}  {target:10} {verdict:6}  {self.detail}".rstrip()
