"""Tell text that spells numbers from text that names categories."""

import re
from numbers import Real
from typing import Any

import numpy as np

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
# With a decimal comma, grouped digits, a currency or a percent sign, which we do not guess at.
_DRESSED_NUMBER = re.compile(
    r"\s*[-+(\N{MINUS SIGN}]?[$€£¥]?\s?(\d[\d,' \xa0]*\.?\d*|[\d.]+,\d+)\s?[$€£¥%)]?\s*"
)
# More digits than a float holds.
_LONG_ID = re.compile(r"\s*\d{16,}\s*")
_FEW_LEVELS = 9
_MEASUREMENT = re.compile(_NUMBER.pattern + r"(?P<unit>[^\d\s]\S{0,7})\s*")
# Fewer values with a unit, such as doses, do well as categories.
_MANY_MEASUREMENTS = 20


def _is_number(value: Any) -> bool:
    return bool(_NUMBER.fullmatch(value)) if isinstance(value, str) else isinstance(value, Real)


def _first_other(values: list[Any], codes: np.ndarray, is_other: np.ndarray) -> str:
    row = int(is_other[codes].argmax())
    return f"row {row} holds {values[codes[row]]!r:.60}"


def _are_measurements(values: list[Any]) -> bool:
    """Tell whether the values are many, and all numbers with the same unit, as in "39.1 mm"."""
    units = set()
    for value in filter(None, values):
        units.add((found := _MEASUREMENT.fullmatch(str(value))) and found["unit"])
        if None in units or len(units) > 1:
            return False
    return len(values) > _MANY_MEASUREMENTS


def spells_numbers(values: list[Any], codes: np.ndarray, name: Any) -> bool:
    """Take a column's distinct values, None if missing, and each row's place among them."""
    is_other = np.array([value is not None and not _is_number(value) for value in values])
    if not is_other.any():
        is_id = any(isinstance(value, str) and _LONG_ID.fullmatch(value) for value in values)
        return not is_id and any(value is not None for value in values)
    is_word = np.array(
        [
            other and not _DRESSED_NUMBER.fullmatch(str(value))
            for value, other in zip(values, is_other, strict=True)
        ]
    )
    is_numeral = np.array([value is not None for value in values]) & ~is_word
    counts = np.bincount(codes, minlength=len(values))
    # By cells or by distinct values, since the mark for a gap may fill most of the cells.
    n_numerals, n_words = is_numeral.sum(), is_word.sum()
    fills_most = counts[is_numeral].sum() > counts[is_word].sum()
    is_mostly = n_numerals > (min if fills_most else max)(n_words, _FEW_LEVELS)
    if is_mostly or _are_measurements(values):
        raise ValueError(
            f"Column {name!r} of `X` is mostly numbers, but "
            f"{_first_other(values, codes, is_other)}. Convert the column to numbers, with NaN for "
            "gaps; or, if it holds categories, name it in the forest's `categorical_features`."
        )
    return False


def parsed_numbers(values: list[Any], codes: np.ndarray, name: Any) -> np.ndarray:
    is_other = np.array([value is not None and not _is_number(value) for value in values])
    if is_other.any():
        raise TypeError(
            f"Column {name!r} of `X` must hold numbers, but "
            f"{_first_other(values, codes, is_other)}. Each argument must be a string in a "
            "categorical column, or a number."
        )
    return np.array([np.nan if value is None else float(value) for value in values])[codes]
