"""`load`."""

from typing import Any

from . import storage
from .estimators import RandomForestClassifier, RandomForestRegressor
from .toolkit.quantiles import QuantileForestRegressor

_CLASSES = RandomForestClassifier, RandomForestRegressor, QuantileForestRegressor


def load(path: Any) -> RandomForestClassifier | RandomForestRegressor:
    """Read a forest that ``save`` wrote. Loading runs no code from the file.

    Raises
    ------
    ValueError
        If the file is damaged or inconsistent, or comes from a newer gpuresample.

    Examples
    --------
    >>> import tempfile
    >>> forest = gr.RandomForestClassifier(bootstrap=False).fit([[0], [1]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     forest.save(f"{folder}/answers.forest")
    ...     gr.load(f"{folder}/answers.forest").predict([[0.9]]).tolist()
    ['yes']
    """
    kind, params, fitted = storage.read(path)
    forest = next(one for one in _CLASSES if one._kind == kind)()
    forest.set_params(**params).__dict__.update(fitted)
    return forest
