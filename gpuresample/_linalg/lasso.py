"""The lasso and the elastic net, solved exactly along a path of penalties from cross-products.

With G the features' cross-products and c theirs with the target, a fit minimises
w'Gw / 2 - c'w + l1 |w| + l2 w'w / 2. Given which coefficients are not zero and their signs, that is
a linear system. Features join or leave this active set until no other would lower the loss, while
its Cholesky factor is kept up to date (Osborne, Presnell and Turlach 2000).
"""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    Team,
    barrier,
    f64,
    i64,
    sqrt,
    team_kernel,
    team_max,
    team_sum_f64,
    u64,
)
from gpuresample._runtime import Runner

# A feature stays out if its gradient passes l1 by less than this, as a correlation with the target.
TOLERANCE = 1e-12
# A feature with no more than this share of its square left unexplained depends on the active ones.
_DEPENDENT = 1e-13
# Rows of `_State.vectors`. The first two go by feature, and the others by place in the active set.
_WEIGHTS, _GRADIENT, _SIGNS, _SOLVED, _SCRATCH = range(5)
# Lanes compare numbers from 0 to 2 as integers of this scale.
_FIXED = 2.0**60


class _Paths(NamedTuple):
    #: (sets, features, features), and (sets, targets, features). Targets have a length of 1.
    grams: Array
    crosses: Array
    #: (sets, targets, penalties), falling.
    l1: Array
    l2: Array


class _State(NamedTuple):
    """A row of each array for every set and target."""

    vectors: Array
    #: The active features, and the upper triangular factor of their G + l2 I.
    active: Array
    factors: Array


def _magnitude(value: float) -> float:
    return max(value, -value)


def _subtract(
    team: Team, target: Array, scale: float, source: Array, first: int, stop: int
) -> None:
    for place in range(first + team.lane, stop, team.width):
        target[u64(place)] -= scale * source[u64(place)]


def _solve_lower(team: Team, size: int, factor: Array, vector: Array) -> None:
    """Solve with the factor's transpose, in place."""
    for place in range(size):
        barrier()
        value = vector[place] / factor[place, place]
        barrier()
        if team.lane == 0:
            vector[place] = value
        _subtract(team, vector, value, factor[place], place + 1, size)
    barrier()


def _dot(team: Team, first: Array, second: Array, start: int, stop: int) -> float:
    """Four sums at once, since each addition must wait for the last."""
    a = 0.0
    b = 0.0
    c = 0.0
    d = 0.0
    rest = stop - (stop - start & 3)
    for place in range(start + 4 * team.lane, rest, 4 * team.width):
        a += first[u64(place)] * second[u64(place)]
        b += first[u64(place + 1)] * second[u64(place + 1)]
        c += first[u64(place + 2)] * second[u64(place + 2)]
        d += first[u64(place + 3)] * second[u64(place + 3)]
    for place in range(rest + team.lane, stop, team.width):
        a += first[u64(place)] * second[u64(place)]
    return team_sum_f64(team, a + b + c + d)


def _join(
    team: Team,
    feature: int,
    sign: float,
    size: int,
    l2: float,
    may_depend: bool,
    gram: Array,
    vectors: Array,
    active: Array,
    factor: Array,
) -> int:
    """Add a feature to the active set, and return the new size.

    One that depends on the others makes the next step a long one, which drives some feature out.
    """
    column = vectors[_SCRATCH]
    barrier()
    for place in range(team.lane, size, team.width):
        column[place] = gram[feature, u64(active[place])]
    _solve_lower(team, size, factor, column)
    square = gram[feature, feature] + l2
    rest = square - _dot(team, column, column, 0, size)
    if rest < 1e4 * _DEPENDENT * square and not may_depend:
        return size
    for place in range(team.lane, size, team.width):
        factor[place, size] = column[place]
    if team.lane == 0:
        factor[size, size] = sqrt(max(rest, _DEPENDENT * square))
        active[size] = feature
        vectors[_SIGNS, size] = sign
    return size + 1


def _leave(team: Team, gone: int, size: int, vectors: Array, active: Array, factor: Array) -> None:
    """Drop one place of the active set. Givens rotations make the factor triangular again."""
    barrier()
    for row in range(team.lane, size, team.width):
        for place in range(max(gone, row - 1), size - 1):
            factor[row, u64(place)] = factor[row, u64(place + 1)]
    if team.lane == 0:
        vectors[_WEIGHTS, active[gone]] = 0.0
        for place in range(gone, size - 1):
            active[place] = active[place + 1]
            vectors[_SIGNS, place] = vectors[_SIGNS, place + 1]
    for row in range(gone, size - 1):
        upper = factor[row]
        lower = factor[row + 1]
        barrier()
        length = sqrt(upper[row] * upper[row] + lower[row] * lower[row])
        cosine = upper[row] / length
        sine = lower[row] / length
        barrier()
        for place in range(row + team.lane, size - 1, team.width):
            above = upper[u64(place)]
            upper[u64(place)] = cosine * above + sine * lower[u64(place)]
            lower[u64(place)] = cosine * lower[u64(place)] - sine * above
    barrier()


def _settle(
    team: Team, size: int, l1: float, cross: Array, vectors: Array, active: Array, factor: Array
) -> int:
    """Move to the best fit with the active signs. A feature that would change sign leaves."""
    weights = vectors[_WEIGHTS]
    signs = vectors[_SIGNS]
    solved = vectors[_SOLVED]
    gone = 0
    while gone >= 0:
        barrier()
        for place in range(team.lane, size, team.width):
            solved[place] = cross[u64(active[place])] - l1 * signs[place]
        _solve_lower(team, size, factor, solved)
        for back in range(size):
            place = size - 1 - back
            known = _dot(team, factor[place], solved, place + 1, size)
            if team.lane == 0:
                solved[place] = (solved[place] - known) / factor[place, place]
            barrier()
        # Every lane finds the first crossing of zero for itself, which spares a reduction.
        share = 1.0
        gone = -1
        for place in range(size):
            if solved[place] * signs[place] <= 0:
                old = _magnitude(weights[u64(active[place])])
                crossing = old / max(old + _magnitude(solved[place]), 1e-300)
                if crossing <= share:
                    share = crossing
                    gone = i64(place)
        barrier()
        for place in range(team.lane, size, team.width):
            feature = u64(active[place])
            weights[feature] += share * (solved[place] - weights[feature])
        if gone >= 0:
            _leave(team, gone, size, vectors, active, factor)
            size -= 1
    barrier()
    return size


def _write_gradient(team: Team, gram: Array, cross: Array, vectors: Array) -> None:
    """Write c - Gw."""
    n = i64(cross.shape[0])
    barrier()
    for feature in range(team.lane, n, team.width):
        vectors[_GRADIENT, feature] = cross[feature]
    for feature in range(n):
        if vectors[_WEIGHTS, feature] != 0:
            _subtract(team, vectors[_GRADIENT], vectors[_WEIGHTS, feature], gram[feature], 0, n)
    barrier()


def _excess(feature: int, l1: float, gram: Array, vectors: Array) -> float:
    """Return by how much a feature with no weight would like one."""
    if vectors[_WEIGHTS, feature] != 0 or _magnitude(vectors[_GRADIENT, feature]) <= l1:
        return 0.0
    return (_magnitude(vectors[_GRADIENT, feature]) - l1) / sqrt(gram[feature, feature])


def _descend(team: Team, l1: float, l2: float, n_sweeps: int, gram: Array, vectors: Array) -> bool:
    """Minimise in one coordinate after another, and tell whether that has converged."""
    n = i64(gram.shape[0])
    for _ in range(n_sweeps):
        largest = 0.0
        for feature in range(n):
            square = gram[feature, feature]
            old = vectors[_WEIGHTS, feature]
            pull = vectors[_GRADIENT, feature] + square * old
            moved = (max(pull - l1, 0.0) + min(pull + l1, 0.0)) / (square + l2)
            if moved != old:
                barrier()
                if team.lane == 0:
                    vectors[_WEIGHTS, feature] = moved
                _subtract(team, vectors[_GRADIENT], moved - old, gram[feature], 0, n)
                barrier()
                largest = max(largest, (moved - old) * (moved - old) * square)
        if largest < 100 * TOLERANCE * TOLERANCE:
            return True
    return False


@team_kernel()
def _follow_paths(
    item: int, team: Team, problems: _Paths, state: _State, fits: Array, overlaps: Array
) -> None:
    """Fit one set's target at each penalty, starting from the weights in the state.

    An overlap is the largest share of an active feature that others explain; 2 if the fit failed.
    """
    which = item // problems.crosses.shape[1]
    target = item - which * problems.crosses.shape[1]
    gram = problems.grams[which]
    cross = problems.crosses[which][target]
    vectors = state.vectors[item]
    active = state.active[item]
    factor = state.factors[item]
    n = i64(cross.shape[0])
    size = 0
    factored_l2 = -1.0
    for step in range(fits.shape[1]):
        l1 = problems.l1[which, target, step]
        l2 = problems.l2[which, target, step]
        is_done = False
        if l2 != factored_l2 and l2 > 0:  # so many sweeps cost less than a new factor
            _write_gradient(team, gram, cross, vectors)
            is_done = _descend(team, l1, l2, 10 + n // 8, gram, vectors)
            factored_l2 = -1.0
            size = 0
        # A round lets features join, and then settles. At first those with a weight join.
        rounds = 0
        largest = 0.0
        while not is_done and rounds < 100 + 10 * n:
            before = size
            # The feature of the largest excess goes first, since it alone is sure to stay.
            for turn in range(2 * i64(rounds > 0 or l2 != factored_l2)):
                for feature in range(n):
                    pull = vectors[_WEIGHTS, feature]
                    joins = pull != 0 and turn == 0
                    if rounds > 0:
                        pull = vectors[_GRADIENT, feature]
                        excess = _excess(feature, l1, gram, vectors)
                        joins = excess > (largest / 2 if turn else largest * (1 - 1e-9) - 1e-17)
                        joins = joins and (size == before) == (turn == 0)
                        joins = joins and (turn == 0 or feature != active[before])
                    if joins:
                        sign = 2 * f64(pull > 0) - 1
                        size = _join(
                            team, feature, sign, size, l2, turn == 0, gram, vectors, active, factor
                        )
                        barrier()
            factored_l2 = l2
            size = _settle(team, size, l1, cross, vectors, active, factor)
            _write_gradient(team, gram, cross, vectors)
            top = 0
            for feature in range(team.lane, n, team.width):
                top = max(top, i64(min(_excess(feature, l1, gram, vectors), 2.0) * _FIXED))
            largest = f64(team_max(team, top)) / _FIXED
            rounds += 1
            # Rounding grows with the conditioning, so the tolerance does with each round.
            is_done = largest <= TOLERANCE * f64(rounds * rounds)
        overlap = 2 * f64(not is_done)
        for place in range(size):
            square = gram[active[place], active[place]] + l2
            overlap = max(overlap, 1 - factor[place, place] * factor[place, place] / square)
        for feature in range(team.lane, n, team.width):
            fits[item, step, feature] = vectors[_WEIGHTS, feature]
        if team.lane == 0:
            overlaps[item, step] = overlap
        barrier()


def lasso_paths(
    runner: Runner,
    grams: np.ndarray,
    crosses: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    start: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (sets, targets, penalties, features) weights, and `_follow_paths`' overlaps.

    The arrays are as in `_Paths`, and on the host.
    """
    backend, (n_sets, n_targets, width) = runner.backend, crosses.shape
    fits, overlaps = np.empty((*l1.shape, width)), np.empty(l1.shape)

    def follow(first: int, stop: int) -> None:
        some, count = slice(first, stop), (stop - first) * n_targets
        problems = _Paths(*(backend.from_host(part[some]) for part in (grams, crosses, l1, l2)))
        vectors = np.zeros((count, _SCRATCH + 1, width))
        vectors[:, _WEIGHTS] = start
        state = _State(
            backend.from_host(vectors),
            backend.empty((count, width), "int64"),
            backend.empty((count, width, width)),
        )
        outputs = backend.empty((count, l1.shape[2], width)), backend.empty((count, l1.shape[2]))
        backend.launch(_follow_paths, count, problems, state, *outputs, lanes=width)
        for whole, output in zip((fits, overlaps), outputs, strict=True):
            whole[some] = backend.to_host(output).reshape(whole[some].shape)

    cells = n_targets * width**2
    batch = backend.batch_size(
        cost=cells * (l1.shape[2] + width / 4), n_bytes=8 * cells, large=True
    )
    runner.run(follow, n_sets, batch)
    return fits, overlaps
