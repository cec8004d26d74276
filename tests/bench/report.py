"""Samples into rows of a Markdown table, and into JSON."""
import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from fractions import Fraction

HEADING = """\
| Measure | Tine | p95 | Samples | Against | Its figure | p95 | Ratio | Target | Met |
|---|--:|--:|--:|---|--:|--:|--:|--:|---|"""


@dataclasses.dataclass(frozen=True)
class Reference:
    """What a row is compared with."""
    name: str
    samples: Sequence[float]


@dataclasses.dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    samples: Sequence[float]
    reference: Reference | None = None
    # A bound on the ratio, such as "1/20" or "0.7": the most, or for a rate the least.
    target: str | None = None
    mean: bool = False
    # What helps to explain the figure. Only the JSON has it.
    details: Mapping[str, object] = dataclasses.field(default_factory=dict)

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def figure(self) -> float:
        return statistics.fmean(self.samples) if self.mean else statistics.median(self.samples)

    @property
    def ratio(self) -> float | None:
        return self.figure / statistics.median(self.reference.samples) if self.reference else None

    @property
    def met(self) -> bool | None:
        if self.target is None or self.ratio is None:
            return None
        bound = Fraction(self.target)
        return self.ratio >= bound if self.is_rate else self.ratio <= bound

    def p95(self, samples: Sequence[float]) -> float:
        """The sample that 95% are at least as good as, so of fewer than 20 the worst."""
        return sorted(samples, reverse=self.is_rate)[math.ceil(len(samples) * 95 / 100) - 1]

    def markdown(self) -> str:
        cells = [self.measure, f"{number(self.figure)} {self.unit}",
                 number(self.p95(self.samples)), str(len(self.samples))]
        if self.reference and self.ratio is not None:
            theirs = self.reference.samples
            cells += [self.reference.name, f"{number(statistics.median(theirs))} {self.unit}",
                      number(self.p95(theirs)), self._ratio_text(self.ratio)]
        if self.target:
            cells += [f"{'≥' if self.is_rate else '≤'} {self.target}", "yes" if self.met else "no"]
        return "| " + " | ".join(cells + [""] * (10 - len(cells))) + " |"

    def json(self) -> dict[str, object]:
        reference = self.reference and {**dataclasses.asdict(self.reference),
                                        "figure": statistics.median(self.reference.samples),
                                        "p95": self.p95(self.reference.samples)}
        return {**dataclasses.asdict(self), "figure": self.figure, "p95": self.p95(self.samples),
                "reference": reference, "ratio": self.ratio, "met": self.met}

    def _ratio_text(self, ratio: float) -> str:
        """In the form of the target, so that the two compare at a glance."""
        as_fraction = "/" in self.target if self.target else ratio < 0.1
        return f"1/{number(1 / ratio)}" if as_fraction and 0 < ratio < 1 else number(ratio)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"
