import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuresample as gr

from ..helpers import dataset, on_host
from ..optional import pd, pl

SMALL = gr.RandomForestRegressor(12, min_samples_leaf=2, random_state=0)


def test_each_iteration_is_a_proximity_weighted_mean_or_vote(backend):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(70, 1)) + rng.normal(size=(70, 3)), rng.integers(0, 4, 70)]
    X[missing := rng.random(X.shape) < 0.2] = np.nan
    template = gr.RandomForestRegressor(12, categorical_features=[3], min_samples_leaf=2)
    imputer = gr.ProximityImputer(template, max_iter=2, random_state=0, device=backend.name)
    found = on_host(imputer.fit_transform(backend.from_host(X)))

    mode = np.bincount(X[~missing[:, 3], 3].astype(int)).argmax()
    table = np.where(missing, [*np.nanmedian(X[:, :3], axis=0), mode], X)
    for iteration in imputer._iterations:
        assert_allclose(iteration["table"], table)
        donors = table.copy()
        for filled, read, forests in iteration["parts"]:
            own, others = (
                np.hstack([f.apply(x[:, read]) for f in forests]) for x in (table, donors)
            )
            meetings = (own[:, None] == others).sum(axis=2)
            counts, votes = meetings @ ~missing, meetings @ (X[:, [3]] == np.arange(4))
            means = meetings @ np.nan_to_num(X[:, :3]) / np.maximum(counts[:, :3], 1)
            is_filled = missing & (counts > 0) & np.isin(np.arange(4), filled)
            table = np.where(is_filled, np.c_[means, votes.argmax(axis=1)], table)
    assert_allclose(found, table)
    assert_allclose(pickle.loads(pickle.dumps(imputer)).transform(X[5:20]), table[5:20])


@pytest.mark.parametrize(("package", "name"), [("MASS", "Boston"), ("ISLR", "College")])
def test_it_beats_the_median_on_training_and_new_rows(package, name):
    full = dataset(package, name).select_dtypes("number").sample(frac=1, random_state=0) * 1.0
    holes = full.mask(np.random.default_rng(0).random(full.shape) < 0.2)
    imputer = gr.ProximityImputer(random_state=0)
    ours = pd.concat([imputer.fit_transform(holes[:350]), imputer.transform(holes[350:])])
    for rows in (slice(350), slice(350, None)):
        errors = [
            (((t - full) / full.std())[rows] ** 2).sum().sum()
            for t in (ours, holes.fillna(holes.median()))
        ]
        assert errors[0] < 0.65 * errors[1]


def test_no_label_leaks():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 8)), rng.integers(0, 2, 600)
    X[rng.random(X.shape) < 0.4] = np.nan
    imputer = gr.ProximityImputer(random_state=0)
    filled = imputer.fit_transform(X, y)
    assert_array_equal(filled, imputer.fit_transform(X))
    forest = gr.RandomForestClassifier(oob_score=True, random_state=0).fit(filled, y)
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.07)


def mixed_frame():
    kind = np.arange(90) % 3
    frame = pd.DataFrame(
        {
            "single": np.float32(kind + 0.1),
            "count": pd.array(kind * 10, "Int64"),
            "id": pd.array(2**60 + 1 + kind * 2**50, "Int64"),
            "flag": pd.array(kind == 1, "boolean"),
            "text": np.array(["x", "y", "z"])[kind],
            "level": pd.Categorical.from_codes(kind, ["low", "mid", "high"], ordered=True),
            "band": pd.cut(kind, 3),
            "whole": kind,
        },
        index=np.arange(90) // 2 * 7,
    )
    holes = frame.copy()
    for j in range(7):
        holes.iloc[[j, j + 20], j] = None
    return frame, holes


def test_pandas_frames_keep_their_kind_and_their_observed_values():
    frame, holes = mixed_frame()
    before = holes.copy()
    filled = gr.ProximityImputer(random_state=0).fit_transform(holes)
    pd.testing.assert_frame_equal(holes, before)
    pd.testing.assert_frame_equal(
        filled.mask(holes.isna()), holes.astype({"count": "Float64"}), check_exact=True
    )
    labels = ["flag", "text", "level", "band", "whole"]
    pd.testing.assert_frame_equal(filled[labels], frame[labels])
    assert_allclose(filled["count"].astype(float), frame["count"].astype(float), atol=4.9)


def test_polars_frames_and_new_rows():
    frame, holes = (one.drop(columns="band") for one in mixed_frame())
    cells = holes.astype(object).where(holes.notna(), None).to_dict("list")
    table = pl.DataFrame(cells).cast({"level": pl.Enum(["low", "mid", "high"])})
    imputer = gr.ProximityImputer(random_state=0).fit(table)
    filled = imputer.transform(table)
    assert filled.schema == table.cast({"count": pl.Float64}).schema
    for name in ("flag", "text", "level"):
        assert filled[name].to_list() == frame[name].tolist()
    assert filled["id"][3:20].to_list() == frame["id"][3:20].tolist()
    new = holes.iloc[[4, 5]].assign(text=[None, "unseen"], level=pd.Categorical(["mid", None]))
    with pytest.warns(UserWarning, match="'text'.*'unseen'"):
        new = imputer.transform(new)
    assert (new["text"].tolist(), new["level"].tolist()) == (["y", "unseen"], ["mid", "high"])


def test_extreme_constant_and_empty_columns():
    X = np.c_[np.arange(40) % 2 * 1.7e308, np.full(40, 0.1), np.arange(40) % 2]
    X[:2, 0] = X[3, 1] = np.nan
    filled = gr.ProximityImputer(SMALL).fit_transform(X)
    assert np.isfinite(filled).all()
    assert filled[3, 1] == pytest.approx(0.1)
    X[:, 1] = np.nan
    with pytest.warns(UserWarning, match="Column 1 of `X` has no value"):
        assert not gr.ProximityImputer(SMALL).fit_transform(X)[:, 1].any()


@parametrize_with_checks([gr.ProximityImputer(SMALL, max_iter=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_gap_does_not_cling_to_its_start():
    k = np.random.default_rng(0).integers(4, size=600)
    whole = pd.DataFrame({"a": np.array(list("abcd"))[k], "b": np.array(list("wxyz"))[k]})
    gappy, imputer = whole.copy(), gr.ProximityImputer(random_state=0)
    gappy.loc[:119, "b"] = None
    assert (imputer.fit_transform(gappy).b == whole.b).all()
    assert (imputer.fit(gappy[120:]).transform(gappy).b == whole.b).all()


def test_a_lone_gap_in_a_boolean_column_gets_a_boolean():
    table = pd.DataFrame({"a": np.arange(70) % 10, "b": [None] + [True, True, False] * 23})
    filled = gr.ProximityImputer(random_state=0).fit(table).transform(table[:1])
    assert isinstance(filled.b[0], bool)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("check", ["set_output_transform_pandas", "global_output_transform_pandas"])
def test_set_output(check):
    imputer = gr.ProximityImputer(gr.RandomForestRegressor(3), max_iter=1, random_state=0)
    getattr(estimator_checks, f"check_{check}")("ProximityImputer", imputer)
