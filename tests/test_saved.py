"""What the first release pickled still opens, and gives the values that it gave then."""

import io
import pickle

import pytest
from numpy.testing import assert_allclose

import gpuresample as gr

from .saved.make import OBJECTS, PATH, X, Y

# The stored search holds scikit-learn's own estimator, which warns under any other version.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.mark.parametrize("name", [*OBJECTS, "file"])
def test_it_gives_its_old_values(name):
    made, values = pickle.loads(PATH.read_bytes())
    if name == "file":
        name = "weighted forest"
        made[name] = gr.load(PATH.with_name("version-1-weighted.forest"))
    for one in (made[name], pickle.loads(pickle.dumps(made[name]))):
        assert repr(one)
        for found, expected in zip(OBJECTS[name][1](one), values[name], strict=True):
            assert_allclose(found, expected, 1e-9, 1e-12)


def test_an_old_run_can_be_continued():
    made, _ = pickle.loads(PATH.read_bytes())
    more = gr.bootstrap(Y, "mean", n_resamples=40, rng=0, bootstrap_result=made["mean"])
    assert_allclose(
        more.confidence_interval, gr.bootstrap(Y, "mean", n_resamples=100, rng=0).interval()
    )
    with pytest.raises(ValueError, match="n_resamples=0"):
        made["mean"].interval(method="expanded BCa")
    assert made["wild"].pvalue().shape == (1 + X.shape[1],)


class _PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("gpuresample"):
            assert module == "gpuresample"
            assert name.split(".")[0] in gr.__all__
        return super().find_class(module, name)


@pytest.mark.parametrize("name", OBJECTS)
def test_new_pickles_name_only_public_classes(name):
    make, values_of = OBJECTS[name]
    for one in (make(), pickle.loads(PATH.read_bytes())[0][name]):
        values = values_of(one)
        loaded = _PublicOnly(io.BytesIO(pickle.dumps(one))).load()
        for found, expected in zip(values_of(loaded), values, strict=True):
            assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize("name", ["weighted forest", "grouped forest", "balanced forest"])
def test_an_old_forest_is_exported_with_its_training_data(name):
    forest = pickle.loads(PATH.read_bytes())[0][name]
    with pytest.raises(ValueError, match=r"to_sklearn\(X, y\)"):
        forest.to_sklearn()
    y = Y > 1 if name == "balanced forest" else Y
    model = forest.to_sklearn(X, y)
    assert_allclose(model.predict(X), forest.predict(X))
    assert_allclose(model.feature_importances_, forest.feature_importances_, atol=1e-6)
    paths, roots = forest.decision_path(X)
    assert paths[0].indices[-1] == roots[-2] + forest.apply(X)[0, -1]
