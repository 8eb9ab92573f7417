"""Every kernel of the package runs on the emulator, which first compiles it with NVRTC."""

import ast
import re
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import Lasso
from sklearn.neighbors import KNeighborsRegressor

import gpuresample as gr
from gpuresample._backend.kernel import (
    Team,
    barrier,
    f64,
    i64,
    read_tally,
    tally,
    team_kernel,
    team_max,
    team_scan,
    team_scan_f64,
    team_sum,
    team_sum_f64,
)

from ..conftest import ROOT
from ..helpers import run_python


def kernels_in_the_source():
    """Map each kernel's name to its syntax tree."""
    return {
        node.name: node
        for path in (ROOT / "gpuresample").rglob("*.py")
        if path.parent.name != "_backend"  # whose own kernels serve one device
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef)
        and any("_kernel(" in ast.unparse(decorator) for decorator in node.decorator_list)
    }


def test_kernels_say_what_they_do_and_take_few_arguments():
    kernels = kernels_in_the_source()
    assert len(kernels) > 40
    assert [name for name, node in kernels.items() if not ast.get_docstring(node)] == []
    assert [name for name, node in kernels.items() if len(node.args.args) > 2 + 6] == []


class Line(NamedTuple):
    slope: float
    points: Any


def height_at(line: Line, place):
    return line.slope * line.points[place]


@team_kernel()
def write_heights(item, team: Team, first: Line, second: Line, out):
    for place in range(team.lane, out.shape[0], team.width):
        out[place] = height_at(first, place) - height_at(second, place)


def test_records_keep_their_fields_apart(backend):
    x, out = np.arange(70.0), backend.empty(70)
    lines = Line(2.0, backend.from_host(x)), Line(3.0, backend.from_host(x**2))
    backend.launch(write_heights, 1, *lines, out, lanes=32)
    assert_array_equal(backend.to_host(out), 2 * x - 3 * x**2)


def run_every_feature():
    x = np.random.default_rng(0).normal(size=300)
    gr.bootstrap(x, "mean", n_resamples=20)
    gr.bootstrap(x, lambda x: x[0], n_resamples=20, method="basic", device="cuda")
    for statistic in ("median", gr.stats.trimmed_mean(0.1), "mean"):
        gr.bootstrap(x, statistic, n_resamples=20, scheme=gr.schemes.MovingBlock(3))
    gr.bootstrap((x > 0, x[::-1]), "roc_auc", n_resamples=20, scheme=gr.schemes.Stratified(x > 0))
    gr.bootstrap(x, "mean", n_resamples=20, scheme=gr.schemes.Poisson())
    gr.bootstrap((x, x**2), "ols", n_resamples=20, scheme=gr.schemes.Wild())
    gr.cross_val_score(KNeighborsRegressor(), x[:, None], x)
    long = np.linspace(0, 1, 2000)
    gr.bootstrap(long, "var", n_resamples=2, method="basic")
    gr.cross_val_score(KNeighborsRegressor(), long[:, None], long, cv=2)
    gr.RandomForestRegressor(2, max_depth=5).fit(x[:, None], x).predict(x[:, None])
    gr.RandomForestRegressor(1).fit(x[:9, None], x[:9], x[:9] ** 2).apply(x[:9, None])
    X, y = x[:40, None], x[:40]
    forest = gr.RandomForestRegressor(9).fit(X, y)
    forest.predict(X[:1])
    forest.predict(sparse.csr_array(X))
    gr.oob_curve(forest, X, y)
    gr.oob_importance(forest, X, y)
    gr.predict_quantiles(forest, X, y, X, 0.5)
    for top_k in (None, 2):
        gr.proximity(forest, X, top_k=top_k)
    for n_trees in (2, 40):
        gr.outlier_scores(gr.RandomForestClassifier(n_trees).fit(X, np.arange(40) % 2), X)
    gr.ProximityImputer(forest, max_iter=1).fit(X).transform([[np.nan]])
    gr.RandomForestRegressor(1).fit(X > 0, y > 0)
    gr.loocv(X, y)
    gr.cross_val_score(Lasso(0.1), X, y)
    gr.cross_val_score(KNeighborsRegressor(1), np.resize(x, (100, 20)), x[:100], cv=2)
    gr.bootstrap(np.arange(33_000), "median", n_resamples=2, method="percentile")
    pairs = gr.schemes.Clustered(np.arange(300) % 200)
    gr.bootstrap(x, "mean", n_resamples=2, method="basic", scheme=pairs)
    gr.permutation_test((x[:40], x[40:]), "t", n_resamples=9)
    gr.permutation_test(
        (X * [1, 2],), "t", permutation_type="samples", n_resamples=9, adjust="max-t"
    )
    gr.permutation_test((y, y), "correlation", permutation_type="pairings", n_resamples=9)
    gr.resample_indices(9, 2, rng=0, device="cuda")
    gr.resample_weights(9, 2, rng=0, device="cuda")


def test_every_kernel_compiles_for_a_gpu(emulated):
    from ..softgpu.nvrtc import RESOURCES

    with gr.use_device("cuda"):
        run_every_feature()
    assert set(emulated.counts) - {"to_host"} == set(kernels_in_the_source())
    # 80 registers let a multiprocessor hold 768 threads. These need more.
    limits = {"search_level": 168, "grow_subtrees": 216, "follow_paths": 176}
    limits |= dict.fromkeys(["encode_level", "hold_out", "select_units", "sum_leaves"], 96)
    for name, uses in RESOURCES.items():
        assert max(use["registers"] for use in uses) <= limits.get(
            re.sub("_(teams|solo).*", "", name), 80
        ), name


MODULES = {
    "cached_helper": "def value():\n    return {}\n",
    "cached_body": (
        "from cached_helper import value\ndef body(item, team, out):\n    out[item] = value()\n"
    ),
}
PROGRAM = """
import numpy as np
import pytest
from cached_body import body
from gpuresample._backend import cpu_builds, host
from gpuresample._backend.kernel import Kernel
out = np.zeros(1)
host.launch(Kernel(body), 1, out)
(built,) = cpu_builds._built.values()
print(out[0], len(built.stats.cache_hits))
"""


def test_the_disk_cache_is_used_and_sees_edits_to_helpers(tmp_path):
    def run(value):
        for name, text in MODULES.items():
            (tmp_path / f"{name}.py").write_text(text.format(value))
        environment = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return run_python(PROGRAM, PYTHONDONTWRITEBYTECODE="1", **environment).split()

    assert run(1) == ["1.0", "0"]
    assert run(1) == ["1.0", "1"]
    assert run(2) == ["2.0", "0"]


@team_kernel(n_tallies=2)
def combine_lanes(item, team: Team, values, out):
    own = values[team.lane]
    tally(team, team.lane & 1, own)
    out[0, team.lane] = team_sum(team, own)
    out[1, team.lane] = team_max(team, own)
    out[2, team.lane] = team_scan(team, own)
    out[3, team.lane] = i64(team_sum_f64(team, f64(own)))
    out[4, team.lane] = i64(team_scan_f64(team, f64(own)))
    barrier()
    out[5, team.lane] = read_tally(team, team.lane & 1)


@pytest.mark.parametrize("lanes", [4, 32, 256])
def test_a_team_combines_its_lanes(backend, lanes):
    width = backend.team_width(lanes)
    # Both signs, and carries between a counter's two words.
    x, out = (
        np.random.default_rng(0).integers(-(2**40), 2**40, width),
        backend.empty((6, width), "int64"),
    )
    backend.launch(combine_lanes, 1, backend.from_host(x), out, lanes=lanes)
    before, by_parity = np.cumsum(x) - x, np.resize([x[::2].sum(), x[1::2].sum()], width)
    expected = np.broadcast_arrays(x.sum(), x.max(), before, x.sum(), before, by_parity)
    assert_array_equal(backend.to_host(out), expected)
