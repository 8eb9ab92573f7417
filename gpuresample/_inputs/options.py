"""Check scalar options. Each error names the argument and what it accepts."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from gpuresample._backend import Backend, plain_option
from gpuresample._runtime import Runner

ALTERNATIVES = ("two-sided", "less", "greater")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def whole_number(value: Any, name: str, minimum: int | None = None) -> int:
    """Accept integers, and floats such as 1e6 that are whole."""
    if not (
        _is_number(value := plain_option(value)) and abs(value) < np.inf and value == int(value)
    ):
        raise ValueError(f"`{name}` must be a whole number, not {value!r}.")
    if minimum is not None and value < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}, not {value!r}.")
    return int(value)


def fraction(value: Any, name: str) -> float:
    if not (_is_number(value := plain_option(value)) and 0 < value < 1):
        raise ValueError(f"`{name}` must lie between 0 and 1, such as 0.95, not {value!r}.")
    return float(value)


def positive(value: Any, name: str) -> float:
    if not (_is_number(value := plain_option(value)) and value > 0):
        raise ValueError(f"`{name}` must be a positive number, not {value!r}.")
    return float(value)


def flag(value: Any, name: str) -> bool:
    value = plain_option(value)
    if not (isinstance(value, int | np.integer | np.bool_) and value in (0, 1)):
        raise ValueError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


def optional_flag(value: Any, name: str) -> bool | None:
    return None if value is None else flag(value, name)


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    """Return the choice that ``value`` spells, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def make_runner(backend: Backend, n_jobs: Any, progress: Any) -> Runner:
    if n_jobs is not None and (n_jobs := whole_number(n_jobs, "n_jobs")) == 0:
        raise ValueError("`n_jobs` must be a number of threads, -1 for all cores, or None; not 0.")
    return Runner(backend, n_jobs, optional_flag(progress, "progress"))


def omits(policy: Any, name: str) -> bool:
    return one_of(policy, name, ("raise", "omit")) == "omit"


def seed_of(rng: Any, random_state: Any) -> Any:
    if rng is not None and random_state is not None:
        raise TypeError("`random_state` is another name for `rng`. Pass only one of them.")
    return random_state if rng is None else rng
