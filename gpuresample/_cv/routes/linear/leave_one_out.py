"""Leave-one-out for least squares: the held-out residual is e / (1 - h), for leverage h.

A block of rows takes two matrix products and two kernels, and no other pass.
"""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, i64, team_kernel, team_sum_f64, tile_of, u64
from gpuresample._linalg.design import Design
from gpuresample._linalg.ridge import RidgeBasis

from ..base import Dataset

# A row whose leverage is this close to 1 would lose digits in the formula, so it is refitted.
_MIN_COMPLEMENT = 1e-3
_TILE = 2048
_NAN = np.nan


class FittedRows(NamedTuple):
    #: (candidates, targets, rows) predictions less their (candidates, targets) intercepts.
    predictions: Array
    intercepts: Array
    #: (candidates, rows); with no candidates, the predictions are held-out ones already.
    leverage: Array


@team_kernel()
def _square(item: int, team: Team, offsets: Array, values: Array) -> None:
    """Add its offset to a tile of one row of the values, and square it in place."""
    row, start, stop = tile_of(item, i64(values.shape[1]), _TILE)
    own = values[row]
    offset = offsets[row]
    for place in range(start + team.lane, stop, team.width):
        own[u64(place)] = (own[u64(place)] + offset) * (own[u64(place)] + offset)


@team_kernel(_TILE)
def _hold_out(
    item: int,
    team: Team,
    fits: FittedRows,
    truth: Array,
    weights: Array,
    is_unsafe: Array,
    sums: Array,
) -> None:
    """Turn a tile of rows' predictions into held-out ones in place, and sum their losses."""
    first = item * _TILE
    count = min(_TILE, i64(truth.shape[1]) - first)
    losses = team.scratch
    has_leverage = i64(fits.leverage.shape[0] > 0)

    for candidate in range(fits.leverage.shape[0]):
        for row in range(first + team.lane, first + count, team.width):
            is_unsafe[u64(row)] |= fits.leverage[candidate, u64(row)] > 1 - _MIN_COMPLEMENT
    for candidate in range(fits.predictions.shape[0]):
        for row in range(team.lane, count, team.width):
            losses[u64(row)] = 0.0
        for target in range(truth.shape[0]):
            own = fits.predictions[candidate][target]
            actual = truth[target]
            intercept = fits.intercepts[candidate, target]
            for row in range(team.lane, count * has_leverage, team.width):
                place = u64(first + row)
                residual = (actual[place] - (own[place] + intercept)) / (
                    1 - fits.leverage[candidate, place]
                )
                own[place] = _NAN if is_unsafe[place] else actual[place] - residual
                losses[u64(row)] += 0.0 if is_unsafe[place] else residual * residual
            for row in range(team.lane, count * (1 - has_leverage), team.width):
                residual = actual[u64(first + row)] - own[u64(first + row)]
                losses[u64(row)] += residual * residual
        plain = 0.0
        weighted = 0.0
        squares = 0.0
        for row in range(team.lane, count, team.width):
            weight = weights[u64(first + row)]
            loss = weight * losses[u64(row)]
            plain += loss
            weighted += weight * loss
            squares += loss * loss
        plain = team_sum_f64(team, plain)
        weighted = team_sum_f64(team, weighted)
        squares = team_sum_f64(team, squares)
        if team.lane == 0:
            sums[item, 0, candidate] = plain / truth.shape[0]
            sums[item, 1, candidate] = weighted / truth.shape[0]
            sums[item, 2, candidate] = squares / truth.shape[0] / truth.shape[0]


def hold_out(fits: FittedRows, data: Dataset, rows: range) -> tuple[Array, Array]:
    """Make the predictions held-out ones, and NaN for the rows that must be refitted.

    Return flags of those rows, and the others' sums of w l, w^2 l and w^2 l^2 for each candidate,
    where w is a row's weight and l its mean squared error.
    """
    backend, n_tiles = data.runner.backend, ceil_div(len(rows), _TILE)
    weights = (
        backend.zeros(len(rows)) + 1.0
        if data.weights is None
        else data.weights[rows.start : rows.stop, 0]
    )
    is_unsafe, sums = (
        backend.zeros(len(rows), "bool"),
        backend.empty((n_tiles, 3, fits.intercepts.shape[0])),
    )
    truth = backend.take_rows(data.y, rows).mT
    backend.launch(_hold_out, n_tiles, fits, truth, weights, is_unsafe, sums, lanes=len(rows) // 8)
    return is_unsafe, backend.xp.sum(sums, axis=0)


def loss_sums(predictions: Array, data: Dataset, rows: range) -> Array:
    """Return the sums of `hold_out` for (candidates, rows, targets) held-out predictions."""
    zeros, (count, _, n_targets) = data.runner.backend.zeros, predictions.shape
    return hold_out(
        FittedRows(predictions.mT, zeros((count, n_targets)), zeros((0, 0))), data, rows
    )[1]


class Band:
    """The fits to all rows of the penalties that share a basis, on the device."""

    def __init__(self, basis: RidgeBasis, alphas: np.ndarray, design: Design) -> None:
        self._design, to_device, lead = design, design.backend.from_host, design.lead
        coefficients = basis.coefficients(alphas, lead)[0]
        self._intercepts = to_device(
            coefficients[..., :lead].sum(axis=-1) + design.shift[design.n_inputs :]
        )
        # A leverage is a weighted sum of squares along these. The first is the intercept's.
        directions = np.r_[np.eye(lead, coefficients.shape[-1]), basis.directions(lead).T]
        shrinkage = np.c_[
            np.full((len(alphas), lead), 1 / basis.weight[0]), basis.shrinkage(alphas)[0]
        ]
        # One alpha's directions are triangular; in strips, most of their zeros are skipped.
        n_strips = min(4, 1 + len(directions) // 32) if len(alphas) == 1 else 1
        self._strips = []
        for number, strip in enumerate(np.array_split(np.arange(len(directions)), n_strips)):
            matrix = directions[strip]
            if number == n_strips - 1:  # its product gives the predictions too
                matrix = np.r_[matrix, coefficients.reshape(-1, coefficients.shape[-1])]
            used = np.flatnonzero(matrix.any(axis=0)).max(initial=lead) + 1
            offsets = directions[strip, :lead].sum(axis=1)
            self._strips.append(
                list(map(to_device, (matrix[:, lead:used], offsets, shrinkage[:, strip])))
            )

    def fits(self, features: Array, weights: Array | None) -> FittedRows:
        backend, n, parts = self._design.backend, features.shape[0], []
        for matrix, offsets, shrinkage in self._strips:
            product = matrix @ features[:, : matrix.shape[1]].mT
            squares = product[: offsets.shape[0], :]
            backend.launch(
                _square, offsets.shape[0] * ceil_div(n, _TILE), offsets, squares, lanes=n // 8
            )
            parts.append(shrinkage @ squares)
        leverage = sum(parts[1:], parts[0])
        if weights is not None:
            leverage *= weights
        predictions = backend.xp.reshape(
            product[offsets.shape[0] :, :], (*self._intercepts.shape, n)
        )
        return FittedRows(predictions, self._intercepts, leverage)
