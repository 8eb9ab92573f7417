"""Labels of any type, as codes."""

from typing import Any

import numpy as np

from gpuresample._backend import on_host


def is_missing(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "O":
        return np.array([x is None or type(x).__name__ == "NAType" or x != x for x in labels], bool)
    return labels != labels


def as_labels(labels: Any) -> np.ndarray:
    """Convert to an array, without NumPy's turning a list's NaN or numbers into strings."""
    array = np.asarray(labels := on_host(labels))
    is_listed = array.dtype.kind == "U" and isinstance(labels, list | tuple)
    if is_listed and not all(isinstance(x, str) for x in np.array(labels, object).flat):
        return np.array(labels, object)
    return array.astype(object) if array.dtype.kind == "T" else array


def factorise(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a vector's distinct values, missing ones too, and each cell's place among them.

    Python objects come in order of appearance, and any other values sorted.
    """
    if array.dtype.kind in "biu" and (dense := _factorise_dense(array)):
        return dense
    if array.dtype.kind != "O":
        return np.unique(array, return_inverse=True)
    # Hashing is much faster than sorting Python objects.
    cells = array.tolist()
    places = {value: place for place, value in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return np.fromiter(places, object, len(places)), codes


def missing_labels(name: str) -> ValueError:
    return ValueError(f"{name} contains NaN or missing labels. Drop those rows.")


def encode(labels: Any, name: str, *, allow_missing: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct labels, and each row's place among them; -1 if it has none."""
    if hasattr(labels, "factorize") and labels.dtype.kind == "O":  # pandas hashes them faster
        codes, distinct = labels.factorize(use_na_sentinel=False)
        distinct = as_labels(distinct)
    elif (array := as_labels(labels)).ndim != 1:
        raise ValueError(f"{name} must hold one label per row, not have shape {array.shape}.")
    else:
        distinct, codes = factorise(array)
        if array.dtype.kind != "O" and not is_missing(distinct).any():
            return distinct, codes
    is_label, ranks = ~is_missing(distinct), np.full(len(distinct), -1)
    if not (is_label.all() or (allow_missing and is_label.any())):
        raise missing_labels(name)
    try:
        distinct, ranks[is_label] = np.unique(distinct[is_label], return_inverse=True)
    except TypeError as error:
        raise TypeError(
            f"{name} has labels that cannot be sorted. Make them all strings or all numbers."
        ) from error
    return distinct, ranks[codes]


def _factorise_dense(array: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Integers of a narrow range need no sort."""
    low, high = (int(array.min()), int(array.max())) if len(array) else (0, 0)
    if high - low > len(array) or high >= 2**63:
        return None
    offsets = np.subtract(array, low, dtype=np.int64, casting="unsafe")
    occurs = np.zeros(high - low + 1, bool)
    occurs[offsets] = True
    distinct = (np.flatnonzero(occurs) + low).astype(array.dtype)
    return distinct, offsets if occurs.all() else (np.cumsum(occurs) - 1)[offsets]


def row_codes(
    labels: Any, name: str, n: int, *, allow_missing: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """`encode` one label for each of ``n`` rows."""
    distinct, codes = encode(labels, name, allow_missing=allow_missing)
    if len(codes) != n:
        raise ValueError(f"{name} has {len(codes):,} labels for {n:,} rows. Give one per row.")
    return distinct, codes


def category_order(labels: Any) -> list[Any] | None:
    """Return the levels of a pandas categorical or a polars enum, in their own order."""
    dtype: Any = getattr(labels, "dtype", None)
    return list(dtype.categories) if type(dtype).__name__ in ("CategoricalDtype", "Enum") else None


def encode_classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = encode(y, "`y`")
    if classes.dtype.kind == "O" and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())  # numbers or booleans from a nullable column
    if (
        classes.dtype.kind == "f"
        and not (np.isfinite(classes) & (classes == classes.round())).all()
    ):
        raise ValueError(
            "Unknown label type: `y` is continuous or infinite. A classifier needs classes; "
            "for numbers, use a regressor."
        )
    return classes, codes
