"""How often the default 95% interval covers the truth, beside standard practice."""

import warnings
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

import gpuresample as gr

from .designs import DESIGNS

N_TRIALS, N_RESAMPLES = 2000, 999
MOST_WIDTH = 1.25


class Outcome(NamedTuple):
    method: str
    #: In percent: of the default, of BCa (or else percentiles), and of the standard method.
    default: float
    textbook: float
    standard: float
    #: The default's median width over the standard's; NaN if that is infinite.
    width: float


def simulate(design, n_trials, n_resamples=N_RESAMPLES):
    rng, rows = np.random.default_rng(0), []
    for _ in range(n_trials):
        trial = design.draw(rng)
        with warnings.catch_warnings(action="ignore"):
            result = gr.bootstrap(
                trial.data,
                trial.statistic,
                n_resamples=n_resamples,
                rng=rng,
                n_jobs=1,
                **trial.options,
            )
            textbook = result.interval(method="BCa" if _has_bca(trial) else "percentile")
        ends = np.array(
            [
                np.reshape(one, (2, -1))[:, -1]
                for one in (result.confidence_interval, textbook, trial.reference)
            ]
        )
        # A one-sided bound's width is its distance from the estimate.
        open_side = {"less": 0, "greater": 1}.get(result.alternative)
        measured = ends.copy()
        if open_side is not None:
            measured[:, open_side], ends[2, open_side] = result.statistic, ends[0, open_side]
        rows.append(
            [(ends[:, 0] <= trial.truth) & (trial.truth <= ends[:, 1]), np.diff(measured)[:, 0]]
        )
    covers, widths = np.moveaxis(rows, 1, 0)
    ours, _, theirs = np.median(widths, axis=0)
    return Outcome(
        result.method, *100 * covers.mean(axis=0), ours / theirs if theirs < np.inf else np.nan
    )


def _has_bca(trial):
    scheme = trial.options.get("scheme")
    return scheme is None or isinstance(scheme, gr.schemes.Clustered | gr.schemes.Stratified)


def report(n_trials=N_TRIALS, names=tuple(DESIGNS)):
    print("| Design | Default | Coverage | Target | Textbook | Standard method | Width |")
    print("|---|---|--:|--:|--:|---|--:|")
    jobs = (delayed(simulate)(DESIGNS[name], n_trials) for name in names)
    for name, found in zip(names, Parallel(-1, return_as="generator")(jobs), strict=True):
        design = DESIGNS[name]
        cells = [name, found.method, f"{found.default:.1f}"]
        cells += [f"{design.target:g}" + " (missed)" * int(found.default < design.target)]
        cells += [f"{found.textbook:.1f}", f"{design.standard} {found.standard:.1f}"]
        cells += [
            ""
            if np.isnan(found.width)
            else f"{found.width:.2f}" + " (wide)" * int(found.width > MOST_WIDTH)
        ]
        print("| " + " | ".join(cells) + " |", flush=True)
