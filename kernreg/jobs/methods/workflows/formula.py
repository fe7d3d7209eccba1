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

    It gains `slope` × x, and the factors max(1, x / smallest) ** `power` and
    max(1, x / largest) ** `growth`.
    """

    feature: str
    smallest: float
    largest: float
    slope: float = 0.0
    power: float = 0.0
    growth: float = 0.0


@dataclass(frozen=True)
class Formula:
    """A first attempt's seconds or bytes by a task's features, and at least `floor`."""

    base: float
    terms: tuple[Term, ...] = ()
    floor: float = 0.0

    def first(self, sizes: Sizes) -> float:
        """The request of the first attempt."""
        request = self.base + sum(term.slope * sizes[term.feature] for term in self.terms)
        for feature, smallest, largest, _, power, growth in self.terms:
            request *= max(1, sizes[feature] / smallest) ** power
            request *= max(1, sizes[feature] / largest) ** growth
        return max(request, self.floor)

    def scaled(self, scale: float) -> Self:
        """So many times the first attempt."""
        terms = tuple(term._replace(slope=term.slope * scale) for term in self.terms)
        return replace(self, base=self.base * scale, terms=terms, floor=self.floor * scale)

    def expression(
        self,
        bounds: Bounds,
        unit: float,
        attempt: str,
        variable: Callable[[Term], tuple[str, float]],
        call: Callable[[str, Sequence[str]], str],
    ) -> str:
        """Code for the request in `unit`s, whole ones if it has no terms, in Python or Groovy.

        Args:
            bounds: The policy's, whose `ladder` the code climbs.
            attempt: Code for the attempt's number.
            variable: Gives code for a feature, and the unit of that code's value.
            call: Gives code for "max" or "min" of some arguments.
        """

        def amount(value: float) -> str:
            return str(math.ceil(value / unit))

        line, factors = number(self.base / unit) if self.terms else amount(self.base), []
        for term in self.terms:
            code, size = variable(term)
            line += f" + {number(term.slope * size / unit)} * {code}" if term.slope else ""
            for start, exponent in ((term.smallest, term.power), (term.largest, term.growth)):
                if exponent:
                    ratio = call("max", ["1", f"{code} / {number(start / size)}"])
                    factors.append(f"{ratio} ** {exponent:g}")
        first = " * ".join([f"({line})" if factors and "+" in line else line, *factors])
        if self.terms and bounds.cap < math.inf:
            first = call("min", [first, amount(bounds.cap)])
        floor = bounds.first(self.floor)
        options = [first, *[amount(floor)] * (floor > self.base)]
        if bounds.preset > max(self.base, floor) * bounds.factor:
            step = call("min", ["1", f"{attempt} - 1"])
            options.append(f"{amount(bounds.preset / bounds.factor)} * {step}")
        request = call("max", options) if len(options) > 1 else first
        request = f"({request})" if request == line and "+" in line else request
        request += f" * {bounds.factor:g} ** ({attempt} - 1)"
        if bounds.ceiling < math.inf:
            return call("min", [request, str(max(math.floor(bounds.ceiling / unit), 1))])
        return request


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
        grown.append(term._replace(growth=math.ceil(100 * growth) / 100))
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
