"""Look inside an estimator that may be a pipeline."""

from typing import Any

from sklearn.pipeline import Pipeline


def final_step(estimator: Any) -> Any:
    return estimator.steps[-1][1] if isinstance(estimator, Pipeline) else estimator


def weight_key(estimator: Any) -> str:
    """Return the fit parameter that weights the rows of the last step."""
    return (
        f"{estimator.steps[-1][0]}__sample_weight"
        if isinstance(estimator, Pipeline)
        else "sample_weight"
    )
