import json
import pickle
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuresample as gr
from gpuresample._backend import devices
from gpuresample._forest.base import Where

from ..optional import pd

SAVED = Path(__file__).parent / "saved"
ROWS = np.arange(40)
FRAME = pd.DataFrame(
    {"x": np.where(ROWS % 9, ROWS * 7 % 23, np.nan), "colour": np.array(list("abcde"))[ROWS % 5]}
)
LABELS = np.array(["low", "mid", "high"], object)[(ROWS * 7 % 23 // 8 + (ROWS % 5 == 1)) % 3]


def example(device=None):
    """The data and settings of saved/version-1.*, whose trees later code need not grow again."""
    options = {"class_weight": {"low": 2}, "min_samples_leaf": 2, "oob_score": True}
    forest = gr.RandomForestClassifier(20, random_state=1, device=device, **options)
    return forest.fit(FRAME, LABELS, sample_weight=ROWS % 4, groups=ROWS // 2)


def assert_same(forest, expected):
    assert forest.get_params() == expected.get_params() | {"device": None}
    assert vars(forest).keys() == vars(expected).keys()
    assert_allclose(forest.predict_proba(FRAME), expected.predict_proba(FRAME))
    assert_array_equal(forest.predict(FRAME), expected.predict(FRAME), strict=True)
    for name in ("feature_importances_", "oob_decision_function_", "oob_score_"):
        assert_allclose(getattr(forest, name), getattr(expected, name))
    assert_array_equal(
        np.concatenate(forest.estimators_samples_), np.concatenate(expected.estimators_samples_)
    )


def test_a_saved_forest_predicts_without_its_device(device, tmp_path, monkeypatch):
    example(device).save(tmp_path / "forest")
    pickled = pickle.dumps(example(device).set_params(device=None if device == "cpu" else device))
    monkeypatch.setattr(devices, "_survey", lambda: ([], "no GPU"))
    for forest in (gr.load(tmp_path / "forest"), pickle.loads(pickled)):
        assert_same(forest, example())


def test_version_1_files_open():
    expected = np.loadtxt(SAVED / "version-1-probabilities.txt")
    loaded = gr.load(SAVED / "version-1.forest")
    unpickled = pickle.loads((SAVED / "version-1.pickle").read_bytes())
    assert_same(loaded, unpickled)
    for forest in (loaded, unpickled):
        assert_allclose(forest.predict_proba(FRAME), expected)
        assert forest.get_params() == example().get_params()
        assert vars(forest).keys() == vars(example()).keys()
        # The toolkit draws a saved forest's bags again, and must find its out-of-bag predictions.
        trees, runner, X = forest._prepared(FRAME, Where())
        assert_allclose(trees.predict(runner, X, forest._bags), forest.oob_decision_function_)
        grown = forest.set_params(warm_start=True, n_estimators=21)
        assert grown.fit(FRAME, LABELS, sample_weight=ROWS % 4, groups=ROWS // 2).apply(
            FRAME
        ).shape == (40, 21)


@pytest.mark.parametrize(
    "y", [ROWS % 2 == 0, ROWS % 3 * 1.0, ROWS.astype("M8[D]"), LABELS.astype(str), ROWS / 7]
)
def test_labels_keep_their_type(tmp_path, y):
    kind = gr.RandomForestRegressor if y[1] == 1 / 7 else gr.RandomForestClassifier
    forest = kind(2, categorical_features=np.array([0]), random_state=np.random.RandomState(0))
    forest.fit(ROWS[:, None] % 6, y).save(tmp_path / "forest")
    assert_array_equal(
        gr.load(tmp_path / "forest").predict([[1], [9]]), forest.predict([[1], [9]]), strict=True
    )


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "forest"
    example().save(path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="without pickle"):
        gr.RandomForestClassifier(1).fit([[0], [1]], [date(2020, 1, 1), date(2021, 1, 1)]).save(
            path
        )
    monkeypatch.setattr(np, "savez", lambda file, **_: (file.write(b"half"), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        example().save(path)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [before]


def test_damaged_bytes_never_load_as_another_forest(tmp_path):
    path, original, rng = (
        tmp_path / "forest",
        (SAVED / "version-1.forest").read_bytes(),
        np.random.default_rng(0),
    )
    expected = gr.load(SAVED / "version-1.forest")
    for cut in rng.integers(0, len(original), 30):
        path.write_bytes(original[:cut])
        with pytest.raises(ValueError, match="damaged"):
            gr.load(path)
    refused = 0
    for place in [
        *rng.integers(0, len(original), 150),
        *range(len(original) - 700, len(original), 3),
    ]:
        changed = bytearray(original)
        changed[place] ^= 1 << int(rng.integers(8))
        path.write_bytes(changed)
        try:
            forest = gr.load(path)
        except ValueError:
            refused += 1
        else:
            assert_same(forest, expected)
    assert refused > 150


def first_split(arrays):
    return np.flatnonzero(arrays["_nodes"][:, 1] > 0)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, h: h.update(version=3), "Upgrade"),
        (lambda a, h: h.update(format="other"), "another kind"),
        (lambda a, h: h["scalars"].update(n_features_in_=1), "disagree in size"),
        (lambda a, h: h["scalars"].update(_n_draws=10**9), "out of range"),
        (lambda a, h: h["categories"][0][1][0].__setitem__(1, 300), "categories"),
        (lambda a, h: h.update(categories=[]), "categorical split"),
        (lambda a, h: a.update(_sets=a["_sets"][:1]), "categorical split"),
        (lambda a, h: a.update(_shares=a["_shares"][:1]), "no class"),
        (lambda a, h: a.update(_nodes=a["_nodes"][:-1]), "offsets"),
        (lambda a, h: a.update(_nodes=a["_nodes"].view("i8")), "shape or type"),
        (lambda a, h: a.update(_units=-a["_units"]), "groups"),
        (lambda a, h: a.pop("_roots"), "damaged"),
        (lambda a, h: np.add.at(a["_nodes"], (first_split(a), 1), 2.0**40), "feature"),
        (lambda a, h: np.add.at(a["_nodes"], (first_split(a), 1), -1), "form a tree"),
        (lambda a, h: a.update(_nodes=np.array([print], object)), "damaged"),
    ],
)
def test_inconsistent_files_are_refused(tmp_path, change, message):
    with np.load(SAVED / "version-1.forest") as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    change(arrays, header)
    np.savez(
        tmp_path / "bad.npz", header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays
    )
    with pytest.raises(ValueError, match=message):
        gr.load(tmp_path / "bad.npz")
