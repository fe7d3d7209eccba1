"""A process's request in closed form, for engines that evaluate an expression for each task."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from typing import NamedTuple, Self

import numpy as np

from kernreg.jobs.requests.retries import Bounds

_N_SIZES = 9
_BEYOND = (3.0, 10.0)  # times the largest size, where the growth is matched
_COVERED = 0.8  # of past runs' requests where there are several features, as those scatter
_LINE_BONUS = 1.05  # a line is easier to read than a power
_ROUNDING_UP = Context(prec=4, rounding=ROUND_CEILING)

Sizes = Mapping[str, float]


class Term(NamedTuple):
    """How a request follows one feature x, of which values from `smallest` to `largest` were seen.

    Up to `largest` it gains `slope` × x, and the factor max(1, x / smallest) ** `power`. Beyond, it
    grows as x ** `growth`, which is at most 1: a steep trend in a narrow range tells little there.
    """

    feature: str
    smallest: float
    largest: float
    slope: float = 0.0
    power: float = 0.0
    growth: float = 0.0


class Unit(NamedTuple):
    """How an engine counts a resource, in seconds or bytes.

    Attributes:
        room: What a job needs beside the task that was measured, for the engine and the scheduler.
        floor: The least with which a job can be trusted to start.
    """

    size: int
    room: float
    floor: float

    def first(self, amount: float, bounds: Bounds) -> float:
        """What a first attempt asks for, if its task needs `amount`."""
        return bounds.first(max(amount + self.room, self.floor))


@dataclass(frozen=True)
class Formula:
    """A first attempt's seconds or bytes by a task's features, and at least `floor`."""

    base: float
    terms: tuple[Term, ...] = ()
    floor: float = 0.0

    def first(self, sizes: Sizes) -> float:
        """The request of the first attempt."""
        request, factor, beyond = self.base, 1.0, 1.0
        for feature, smallest, largest, slope, power, growth in self.terms:
            inside = min(sizes[feature], largest)
            request += slope * inside
            factor *= max(1, inside / smallest) ** power
            # Sizes tend to grow together, so the product of their growths would be too steep.
            beyond = max(beyond, (sizes[feature] / largest) ** growth if inside == largest else 1)
        return max(request * factor * beyond, self.floor)

    def scaled(self, scale: float) -> Self:
        """So many times the first attempt."""
        terms = tuple(term._replace(slope=term.slope * scale) for term in self.terms)
        return replace(self, base=self.base * scale, terms=terms, floor=self.floor * scale)

    def expression(
        self,
        bounds: Bounds,
        unit: Unit,
        variable: Callable[[Term], tuple[str, float]],
        call: Callable[[str, Sequence[str]], str],
    ) -> str:
        """Code for the request at an `attempt`, in Python or Groovy. Without terms it is whole.

        Args:
            bounds: The policy's, whose `ladder` the code climbs.
            variable: Gives code for a feature, and the unit of that code's value.
            call: Gives code for "max" or "min" of some arguments.
        """

        def amount(value: float) -> str:
            return str(math.ceil(value / unit.size))

        least = unit.first(max(self.base, self.floor), bounds)
        options = [amount(least)]
        if self.terms:
            first = f"{self._first(unit.size, variable, call)} + {amount(unit.room)}"
            first = call("min", [first, amount(bounds.cap)]) if bounds.cap < math.inf else first
            options = [first, amount(least)]
        if bounds.preset > least * bounds.factor:
            options.append(
                f"{amount(bounds.preset / bounds.factor)} * {call('min', ['1', 'attempt - 1'])}"
            )
        request = call("max", options) if len(options) > 1 else options[0]
        request += f" * {bounds.factor:g} ** (attempt - 1)"
        if bounds.ceiling < math.inf:
            return call("min", [request, str(max(math.floor(bounds.ceiling / unit.size), 1))])
        return request

    def _first(
        self,
        unit: float,
        variable: Callable[[Term], tuple[str, float]],
        call: Callable[[str, Sequence[str]], str],
    ) -> str:
        line, factors, beyond = number(self.base / unit), [], []
        for term in self.terms:
            code, size = variable(term)
            smallest, largest = number(term.smallest / size), number(term.largest / size)
            inside = call("min", [code, largest])
            line += f" + {number(term.slope * size / unit)} * {inside}" if term.slope else ""
            if term.power:
                factors.append(f"{call('max', ['1', f'{inside} / {smallest}'])} ** {term.power:g}")
            if term.growth:
                beyond.append(f"{call('max', ['1', f'{code} / {largest}'])} ** {term.growth:g}")
        factors += [call("max", beyond)] if len(beyond) > 1 else beyond
        return " * ".join([f"({line})" if "+" in line else line, *factors])


def number(value: float) -> str:
    """Four digits, rounded up, with no exponent."""
    return f"{_ROUNDING_UP.create_decimal(repr(float(value))).normalize():f}"


def fit_formula(
    request: Callable[[Sizes], float],
    uncapped: Callable[[Sizes], float],
    ranges: Mapping[str, tuple[float, float]],
    past: Sequence[Sizes],
) -> Formula:
    """The line or power law that covers a model's requests most closely, and grows as they do.

    Args:
        request, uncapped: The model's request for some sizes, with and without the preset.
        ranges: The smallest and largest value of each feature; the largest is above 0.
        past: The features of recent tasks, which are used where there are several.
    """
    terms = [Term(name, max(low, high / 1000), high) for name, (low, high) in ranges.items()]
    points: Sequence[Sizes] = past or [{term.feature: term.largest for term in terms}]
    if len(terms) == 1:
        ((name, low, high, *_),) = terms
        points = [{name: size} for size in np.geomspace(low, high, _N_SIZES).tolist()]
    requests = np.array([*map(request, points)])
    covered = 1.0 if len(terms) == 1 else _COVERED

    def covering(formula: Formula) -> tuple[float, Formula]:
        ratios = requests / [*map(formula.first, points)]
        scale = float(np.quantile(ratios, covered, method="higher"))
        return scale / math.exp(np.log(ratios).mean()), formula.scaled(scale)

    excess, formula = covering(_power_law(terms, points, requests))
    if len(terms) == 1 and (line := _line(terms[0], points, requests)):
        line_excess, line = covering(line)
        formula = line if line_excess < _LINE_BONUS * excess else formula
    grown = []
    for term in formula.terms:
        top = max(points, key=lambda sizes: sizes[term.feature])
        growth = 0.0
        for times in _BEYOND:
            beyond = {**top, term.feature: times * term.largest}
            missing = uncapped(beyond) / uncapped(top) * formula.first(top) / formula.first(beyond)
            growth = max(growth, math.log(missing) / math.log(times))
        grown.append(term._replace(growth=min(math.ceil(100 * growth) / 100, 1.0)))
    return replace(formula, terms=tuple(t for t in grown if t.slope or t.power or t.growth))


def _power_law(terms: Sequence[Term], points: Sequence[Sizes], requests: np.ndarray) -> Formula:
    logs = np.log([[max(1, sizes[t.feature] / t.smallest) for t in terms] for sizes in points])
    logs, powers = logs - logs.mean(axis=0), np.zeros(len(terms))
    rising = np.ones(len(terms), bool)
    while rising.any():
        columns = logs[:, rising]
        gram = columns.T @ columns + 1e-6 * np.eye(rising.sum())
        powers[rising] = np.linalg.solve(gram, columns.T @ np.log(requests))
        if powers.min() >= 0:
            break
        # A larger input never gets less.
        rising[powers.argmin()], powers[powers.argmin()] = False, 0.0
    pairs = zip(terms, np.minimum(powers, 4).round(2).tolist(), strict=True)
    return Formula(1.0, tuple(term._replace(power=power) for term, power in pairs))


def _line(term: Term, points: Sequence[Sizes], requests: np.ndarray) -> Formula | None:
    """The line with the least relative errors, if it rises from above 0."""
    sizes = np.array([sizes[term.feature] for sizes in points]) / term.largest
    columns = np.column_stack([np.ones(len(sizes)), sizes]) * (requests.max() / requests)[:, None]
    base, slope = np.linalg.lstsq(columns, np.full(len(sizes), requests.max()))[0].tolist()
    if term.smallest == term.largest or base < 0 or slope < requests.max() / 100:
        return None
    floor = base + slope * term.smallest / term.largest
    return Formula(base, (term._replace(slope=slope / term.largest),), floor)
