"""Class labels of a statistic's samples."""

from typing import Any

import numpy as np

from gpuresample._backend import on_host, plain_option
from gpuresample._inputs.labels import encode

from .sample import Sample

# Only for scores that do not depend on the classes' shares, which stratifying fixes.
STRATIFY = "To keep both classes in every resample, pass `scheme=gr.schemes.Stratified(y_true)`."
ONE_AGAINST_REST = "Compare one class with the rest: `y == label`."
#: As ``pos_label``: the greater of two classes, whatever they are.
GREATER = ...


def class_codes(samples: list[Sample]) -> tuple[list[Any], list[np.ndarray]]:
    """Return the sorted classes of all the samples, and each one's codes on the host.

    Codes are (rows, columns). The first sample has one column, and any other one for each model.
    """
    cells = [samples[0].vector, *(sample.matrix for sample in samples[1:])]
    parts = [encode(np.ravel(on_host(x)), one.name) for x, one in zip(cells, samples, strict=True)]
    for (own, _), sample in zip(parts, samples, strict=True):
        if own.dtype.kind == "f" and (own != own.round()).any():
            raise ValueError(
                f"{sample.name} must hold classes, but has fractions. Pass the true classes first, "
                "and turn probabilities into classes where the score needs them: `p > 0.5`."
            )
    for (own, codes), sample in zip(parts[1:], samples[1:], strict=True):
        if (
            own.tolist() == [0, 1]
            and sample.size > sample.n
            and (codes.reshape(sample.n, -1).sum(axis=1) == 1).all()
        ):
            raise ValueError(
                f"{sample.name} has a column for each class. Pass one: `.argmax(axis=1)`."
            )
    try:
        classes = sorted({label for own, _ in parts for label in own.tolist()})
    except TypeError as error:
        raise TypeError("The classes in `data` mix strings and numbers. Use one kind.") from error
    places = {label: place for place, label in enumerate(classes)}
    shared = [np.array([places[x] for x in own.tolist()])[codes] for own, codes in parts]
    return classes, [codes.reshape(samples[0].n, -1) for codes in shared]


def positives(
    samples: list[Sample], pos_label: Any, label: str, advice: str = ONE_AGAINST_REST
) -> list[np.ndarray]:
    """Return 1.0 for each row of the positive class, and 0.0 for the other."""
    (classes, codes), pos_label = class_codes(samples), plain_option(pos_label)
    if len(classes) != 2:
        raise ValueError(
            f"{label} needs two classes, but `data` has {len(classes)}: {classes[:5]}. "
            + advice * (len(classes) > 2)
        )
    if pos_label is GREATER or (pos_label is None and classes in ([0, 1], [-1, 1])):
        pos_label = classes[1]
    if pos_label not in classes:
        raise ValueError(f"Say which of {classes} is the positive class of {label}: `pos_label=`.")
    return [(own == classes.index(pos_label)).astype(np.float64) for own in codes]
