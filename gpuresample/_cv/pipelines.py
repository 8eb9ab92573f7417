"""Look inside an estimator that may be a pipeline."""

from typing import Any


def steps_of(estimator: Any) -> list[Any]:
    return [step for _, step in getattr(estimator, "steps", [("", estimator)])]


def last_step(estimator: Any) -> tuple[str, Any]:
    """Return the prefix of its fit parameters and the step, however deep the pipelines."""
    prefix = ""
    while hasattr(estimator, "steps"):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def final_step(estimator: Any) -> Any:
    return last_step(estimator)[1]


def weight_key(estimator: Any) -> str:
    """Return the fit parameter that weights the rows of the last step."""
    return f"{last_step(estimator)[0]}sample_weight"
