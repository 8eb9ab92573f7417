"""Columns as users hold them: many levels, ordered levels, text that spells numbers."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import gpuresample as gr
from gpuresample import RandomForestRegressor as Regressor
from gpuresample._forest.inputs.columns import Columns

from ..optional import pd, pl

VALUES = np.random.default_rng(0).normal(size=200).round(3)


def held_out_score(X, y, **options):
    n = len(y) * 3 // 4
    return Regressor(20, random_state=0, **options).fit(X[:n], y[:n]).score(X[n:], y[n:])


def test_many_levels_do_as_well_as_their_codes():
    rng = np.random.default_rng(0)
    codes = rng.integers(2000, size=40_000)
    y = rng.normal(size=2000)[codes] + rng.normal(0, 0.3, 40_000)
    as_words = held_out_score(np.char.add("level ", codes.astype(str))[:, None], y)
    assert as_words > max(held_out_score(codes[:, None], y) - 0.002, 0.88)


def test_many_levels_follow_their_own_codes():
    rng = np.random.default_rng(0)
    codes, names = (
        rng.integers(400, size=2000),
        rng.permutation(400).astype(str).astype(object) + "th name",
    )
    for column in (pd.Categorical.from_codes(codes, names), [f"L{code}" for code in codes]):
        assert held_out_score(pd.DataFrame({"level": column}), codes) > 0.9


def test_long_ids_stay_apart():
    codes = np.arange(200) % 20
    assert held_out_score([[str(1234567890123456700 + code)] for code in codes], codes) > 0.99


def test_many_levels_on_each_device(device, tmp_path):
    words = np.char.add("w", (np.arange(600) // 2).astype(str))[:, None]
    y = np.repeat(np.random.default_rng(0).normal(size=300), 2)
    Regressor(1, bootstrap=False, device=device).fit(words, y).save(tmp_path / "forest")
    assert gr.load(tmp_path / "forest").score(words, y) == pytest.approx(1)


def test_a_column_of_names_does_little_harm():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4000, 3)), columns=list("abc"))
    y = frame.a**2 + frame.b + rng.normal(0, 0.3, 4000)
    named = frame.assign(name=[f"person {i}" for i in rng.permutation(4000)])
    assert held_out_score(named, y) > held_out_score(frame, y) - 0.02


@pytest.mark.parametrize(("library", "mark"), [(pl, "NA"), (pd, "?")], ids=["polars", "pandas"])
def test_a_stray_mark_among_numbers_is_named(library, mark):
    cells = [*VALUES[:7], mark, *VALUES[8:]]
    frame = library.read_csv(io.StringIO("\n".join(map(str, ["price", *cells]))))
    with pytest.raises(ValueError, match=rf"'price'.*row 7 holds '[{mark}]+'"):
        Regressor(2).fit(frame, VALUES)
    declared = Regressor(2, categorical_features=["price"]).fit(frame, VALUES)
    assert mark in declared._categories[0]


def test_many_numbers_with_a_unit_are_ambiguous():
    with pytest.raises(ValueError, match=r"row 0 holds '0\.126 mm'"):
        Regressor(2).fit([[f"{value} mm"] for value in VALUES], VALUES)
    doses = Regressor(2).fit([[f"{value:.0f} mg"] for value in abs(VALUES)], VALUES)
    assert "1 mg" in doses._categories[0]


def test_text_that_is_all_numbers_is_numeric(device):
    def predictions(X, new):
        return Regressor(3, random_state=0, device=device).fit(X, VALUES).predict(new)

    X = VALUES[:, None]
    text, new = X.astype(str), X[:20] + 0.0005
    expected = predictions(X, new)
    assert_array_equal(predictions(text, new.astype(str)), expected)
    assert_array_equal(predictions(text.astype(object), new), expected)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_ordered_levels_keep_their_order(library):
    levels = [f"grade {i}" for i in range(20)]

    def frame(numbers):
        cells = [levels[i] for i in numbers]
        if library is pl:
            return pl.DataFrame({"grade": pl.Series(cells, dtype=pl.Enum(levels))})
        return pd.DataFrame({"grade": pd.Categorical(cells, levels, ordered=True)})

    seen = np.repeat(np.delete(np.arange(20), 17), 10)
    assert 16 <= Regressor(9).fit(frame(seen), seen).predict(frame([17]))[0] <= 18


def test_levels_that_match_nothing_are_reported():
    frame = pd.DataFrame({"colour": np.resize(["red", "green"], 200), "x": VALUES})
    forest = Regressor(2).fit(frame, VALUES)
    with pytest.warns(UserWarning, match="'colour'.*' red', where the fit had 'red'"):
        forest.predict(frame.assign(colour=" " + frame.colour))
    with pytest.warns(UserWarning, match="'colour'.*none of the levels"):
        forest.predict(frame.assign(colour="R"))
    assert np.isfinite(forest.predict(frame.replace("red", "blue"))).all()  # and is silent


def test_columns_with_numbers_for_names_must_keep_their_order():
    frame = pd.DataFrame(VALUES.reshape(-1, 2))
    forest = Regressor(2).fit(frame, VALUES[::2])
    for predict in (forest.predict, gr.ProximityImputer(forest, max_iter=1).fit(frame).transform):
        with pytest.raises(ValueError, match="same order"):
            predict(frame[[1, 0]])


def test_a_wide_frame_with_flags_is_read_in_one_piece(monkeypatch):
    frame = pd.DataFrame(np.resize(VALUES, (9, 3000))).add_prefix("x").assign(flag=VALUES[:9] > 0)
    monkeypatch.setattr(Columns, "_column", None)
    assert_array_equal(Columns(frame).matrix({}), frame.to_numpy(float))


def test_an_imputer_scores_a_fold_in_which_a_column_is_empty():
    X = np.c_[VALUES, np.where(np.arange(200) < 30, 1, np.nan)]
    model = make_pipeline(gr.ProximityImputer(Regressor(5), max_iter=1), Ridge())
    with pytest.warns(UserWarning, match="Column 1 of `X` has no value"):
        assert (gr.cross_val_score(model, X, VALUES) > 0.9).all()
