"""Labels of any type, as codes."""

from typing import Any

import numpy as np


def is_missing(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "O":
        return np.array([x is None or type(x).__name__ == "NAType" or x != x for x in labels], bool)
    return labels != labels


def as_labels(labels: Any) -> np.ndarray:
    """Convert to an array, without NumPy's turning a list's NaN or numbers into strings."""
    array = np.asarray(labels)
    is_listed = array.dtype.kind == "U" and isinstance(labels, list | tuple)
    if is_listed and not all(isinstance(x, str) for x in np.array(labels, object).flat):
        return np.array(labels, object)
    return array.astype(object) if array.dtype.kind == "T" else array


def encode(labels: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct labels, and each row's place among them."""
    array = as_labels(labels)
    if array.ndim != 1:
        raise ValueError(f"{name} must hold one label per row, not have shape {array.shape}.")
    if array.dtype.kind == "O":  # hashing is much faster than sorting Python objects
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(label, len(places)) for label in array.tolist()])
        array = np.fromiter(places, object, len(places))
    else:
        codes = None
    if is_missing(array).any():
        raise ValueError(f"{name} contains NaN or missing labels. Drop those rows.")
    try:
        distinct, ranks = np.unique(array, return_inverse=True)
    except TypeError as error:
        raise TypeError(
            f"{name} has labels that cannot be sorted. Make them all strings or all numbers."
        ) from error
    return distinct, ranks if codes is None else ranks[codes]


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
