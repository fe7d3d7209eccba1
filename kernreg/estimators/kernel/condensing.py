"""A model of few weighted rows: the centres of cells in the fitted metric.

Cells are the nodes of a k-d tree, so each has about equally many rows. The kernel is widened to
bridge them, and adding each cell's residual back to its value undoes the blur (Tukey's twicing).
"""

from typing import Any, NamedTuple, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.model_file import State
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.index.partition import sort_into_leaves
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.rows import Rows, number_distinct
from kernreg.compute.simd import LANES
from kernreg.estimators.kernel.examples import Examples
from kernreg.estimators.kernel.smoother import Smoother

_HELD_OUT, _MIN_ROWS = 8192, 200
_FEWEST_CELLS, _SMALLEST_CELL = 128, 4
# What is added to a feature's h², in variances within a cell, and the rounds of twicing.
_RECIPES = (2.0, 0), (16.0, 8)
_MIN_MISMATCH = 0.3  # θ, below which a nominal feature does not part the cells


class Condensed(Smoother):
    """Its rows are cells, whose features are on their scales and whose targets are residuals."""

    n_rows: int  # that the cells stand for

    def smoothed(self, examples: Examples, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        return examples.features, examples.targets

    def to_state(self) -> State:
        used = self.features.values[:, self.space.order]
        return super().to_state() | {"features": used, "condensed": [self.n_rows, self.signed]}

    @classmethod
    def from_state(cls, state: State, nominal: np.ndarray) -> Self:
        features = np.zeros((len(state["features"]), len(nominal)))
        features[:, state["space"]["order"]] = state["features"]
        smoother = super().from_state(state | {"features": features}, nominal)
        smoother.n_rows, smoother.signed = int(state["condensed"][0]), bool(state["condensed"][1])
        return smoother


class _Cells(NamedTuple):
    rows: Rows  # with the values after twicing
    space: Space
    metric: tuple[np.ndarray, float]
    lookup: Index


def condense(whole: Smoother, together: bool, loss: float, n_jobs: int | None) -> Condensed:
    """The coarsest cells that predict held-out rows nearly as well as all other rows do.

    Identical rows may be held out `together`. At worst, each distinct row is a cell.
    """
    examples = whole.examples
    points, residuals = whole.smoothed(examples, n_jobs)
    groups = number_distinct(points, n_jobs)
    rows = Rows.merged(points, residuals, groups, examples.counts)
    space, (packed, bandwidth) = whole.space.with_missing_from(points), whole.metric
    units, cells = groups if together else np.arange(len(groups)), None
    if len(rows.heads) >= _MIN_ROWS:
        held = np.zeros(n := int(units.max()) + 1, bool)
        held[np.random.default_rng(0).choice(n, min(n // 4, _HELD_OUT), replace=False)] = True
        held = held[units]
        rest = _without(rows, held, groups, residuals, examples.each_count)
        judged = np.flatnonzero(held)[:: held.sum() // (4 * _HELD_OUT) + 1]
        tree = _Tree(rest, space, whole, n_jobs)
        if found := tree.search(_Judge(tree, examples.take(judged), loss)):
            size, recipe, cells = found
            if held.mean() > 0.02:  # the held-out rows are worth taking in
                cells = _Tree(rows, space, whole, n_jobs).cells(size, recipe)
    if cells:
        rows, space, (packed, bandwidth), _ = cells
    weights = np.zeros(points.shape[1])
    weights[space.order] = packed
    kept = Examples(rows.points[rows.heads], rows.means, rows.counts)
    result = Condensed(kept, whole.transforms, space, weights, bandwidth, whole.task)
    result.n_rows, result.signed = len(groups), whole.signed
    return result


def _without(
    rows: Rows, held: np.ndarray, groups: np.ndarray, values: np.ndarray, counts: np.ndarray
) -> Rows:
    """The distinct `rows`, less the single ones that the mask marks."""
    if len(rows.heads) < len(groups):
        left, totals = (np.bincount(groups, counts * ~held * each) for each in (1, values))
        rows, held = rows._replace(counts=left, means=totals / (left + 1e-300)), left == 0
    return rows.subset(~held)


class _Judge:
    """Compares cells with all of a tree's rows, on rows that neither has."""

    def __init__(self, tree: "_Tree", held_out: Examples, loss: float) -> None:
        whole, self._n_jobs = tree.whole, tree.n_jobs
        self._held_out, self._task, self._allowed = held_out, whole.task, (1 + loss) ** 2 - 1
        self._points, self._residuals = whole.smoothed(held_out, tree.n_jobs)
        index = Index(tree.rows, tree.space, whole.metric[0], tree.n_jobs, tree.partition)
        self._best = index.estimates(self._points, whole.metric, whole.task, tree.n_jobs)
        self._means = None
        if whole.transforms.target_floor:
            self._means = whole.means(self._points, self._best, tree.n_jobs)

    def excess(self, cells: _Cells) -> float:
        """The rise of the squared error over what is allowed, on the worse of the two scales."""
        found = cells.lookup.estimates(self._points, cells.metric, self._task, self._n_jobs)
        rise, doubt = self._rise(self._residuals, found, self._best)
        rise += doubt  # of many candidates, one may look good by chance
        if self._means is not None:
            means = self._means * np.exp(found - self._best)
            rise = max(rise, self._rise(self._held_out.targets, means, self._means)[0])
        return rise / (self._allowed + 1e-300)

    def _rise(self, actual: np.ndarray, ours: np.ndarray, best: np.ndarray) -> tuple[float, float]:
        """As a share of the best's squared error, and with its standard error."""
        unit = np.abs(actual).max() or 1.0
        worse, base = (self._held_out.each_count * ((e - actual) / unit) ** 2 for e in (ours, best))
        whole = base.sum() + 1e-24 * len(base)
        return (worse - base).sum() / whole, (worse - base).std() * len(base) ** 0.5 / whole


class _Tree:
    """Rows in the order of a k-d tree, but apart by their categories and missing values."""

    def __init__(self, rows: Rows, space: Space, whole: Smoother, n_jobs: int | None) -> None:
        self.rows, self.space, self.whole, self.n_jobs = rows, space, whole, n_jobs
        self._theta = whole.metric[0] / whole.metric[1] ** 2
        numeric = np.arange(len(space.order)) < space.numeric
        self._used = self._theta > np.where(numeric, 0, _MIN_MISMATCH)
        self._used[self._theta.argmax()] = True
        self._latest: tuple[int, Any] = 0, None
        self._sort(LANES if len(rows.heads) > 1000 * LANES else _SMALLEST_CELL)

    def _sort(self, leaf: int) -> None:
        rows, space, self._leaf = self.rows, self.space.subset(self._used), leaf
        sorting = self.whole.metric[0][self._used]
        self.partition = sort_into_leaves(
            rows.points, rows.heads, space, sorting, self.n_jobs, leaf
        )
        order = self.partition[0]
        columns = rows.points.take(rows.heads[order], axis=0).T[space.order]
        kinds = np.zeros(len(order), np.uint8)
        if space.complete < len(columns):
            gaps = np.isnan(columns[space.complete : space.numeric])
            kinds = number_distinct(np.vstack([gaps, columns[space.numeric :]]).T, self.n_jobs)
            kinds = kinds.astype(np.min_scalar_type(kinds.max()))
        self._places = places = kinds.argsort(kind="stable")
        self._first_of_kind = np.append(True, kinds[places[1:]] != kinds[places[:-1]])
        self._columns, self._counts = columns.take(places, axis=1), rows.counts[order[places]]
        units = self._columns[: space.numeric] - space.centre[: space.numeric, None]
        units *= space.per_unit[: space.numeric, None]
        self._sums = [rows.means[order[places]] * self._counts, units * self._counts]
        self._sums.append(units * self._sums[1])

    def search(self, judge: _Judge) -> tuple[int, tuple[float, int], _Cells] | None:
        """The largest size of cells that will do, the better recipe, and those cells."""
        size = first = 1 << max((len(self.rows.heads) // _FEWEST_CELLS).bit_length(), 4)
        while size >= _SMALLEST_CELL:
            progress.report("Condensing", (first // size).bit_length(), first.bit_length())
            with progress.listening(None):
                tried = {recipe: self.cells(size, recipe) for recipe in _RECIPES}
                excess, recipe = min((judge.excess(cells), key) for key, cells in tried.items())
            if excess <= 1:
                return size, recipe, tried[recipe]
            size //= 4 if excess > 6 else 2
        return None

    def cells(self, size: int, recipe: tuple[float, int]) -> _Cells:
        """Of up to `size` distinct rows each."""
        if size < self._leaf:
            self._sort(_SMALLEST_CELL)
        space, (widening, rounds) = self.space.subset(self._used), recipe
        if self._latest[0] != size:
            self._latest = size, self._means(size, space)
        (rows, variances), theta = self._latest[1], self._theta[self._used]
        theta = theta / (1 + theta * widening * variances) + 1e-280
        metric, means = (theta / theta.max(), float(theta.max() ** -0.5)), rows.means
        partition = sort_into_leaves(rows.points, rows.heads, space, metric[0], self.n_jobs)
        index = Index(rows, space, metric[0], self.n_jobs, partition)
        for _ in range(rounds):
            blurred = index.estimates(rows.points, metric, self.whole.task, self.n_jobs)
            rows = rows._replace(means=rows.means + means - blurred)
            index = Index(rows, space, metric[0], self.n_jobs, partition)
        return _Cells(rows, space, metric, index)

    def _means(self, size: int, space: Space) -> tuple[Rows, np.ndarray]:
        """The cells, and each packed feature's usual variance within one."""
        nodes = np.cumsum(self.partition[1] > size, dtype=np.int32)[self._places]
        starts = np.flatnonzero(self._first_of_kind | (np.diff(nodes, prepend=0) != 0))
        counts = np.add.reduceat(self._counts, starts)
        values, units, squares = (np.add.reduceat(s, starts, axis=-1) / counts for s in self._sums)
        numeric, centres = slice(space.numeric), self._columns[:, starts]
        ranges = np.divide(1, space.per_unit, where=space.per_unit > 0, out=0 * space.per_unit)
        centres[numeric] = space.centre[numeric, None] + units * ranges[numeric, None]
        points = np.zeros((len(starts), self.rows.points.shape[1]))
        points[:, space.order] = centres.T
        # A row that its category has left alone in a cell would be that very row.
        kept = np.diff(starts, append=len(nodes)) > 1
        kept |= not kept.any()
        variances = np.zeros(len(centres))
        for p, each in enumerate((squares - units**2)[:, kept]):
            variances[p] = max(np.median(each[each == each]), 0) if (each == each).any() else 0
        return Rows.unmerged(points[kept], values[kept], counts[kept]), variances
