import dataclasses
import doctest
import inspect
import re
import runpy
from collections import Counter

import numpy as np
import pytest

import gpuresample as gr
from docs.pages import PAGES, with_results

from .conftest import ROOT
from .helpers import run_python

PUBLIC = [getattr(space, name) for space in (gr, gr.stats, gr.schemes) for name in space.__all__]


@pytest.mark.parametrize("value", PUBLIC, ids=lambda value: value.__name__)
def test_public_names_are_documented(value):
    # A dataclass with no docstring gets its own signature as one.
    assert inspect.ismodule(value) or ">>> " in value.__doc__
    assert not value.__doc__.startswith(f"{value.__name__}(")
    if dataclasses.is_dataclass(value):
        public = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
        assert [name for name in public if not re.search(rf"\b{name}\b", value.__doc__)] == []


def test_public_names_are_listed():
    assert set(gr.__all__) <= set(dir(gr))
    with pytest.raises(AttributeError, match="bootstap"):
        _ = gr.bootstap


SOURCES = {path: path.read_text() for path in (ROOT / "gpuresample").rglob("*.py")}


def test_no_two_classes_share_a_name():
    texts = [text for path, text in SOURCES.items() if path.name != "evidence.py"]  # old pickles'
    names = Counter(re.findall(r"^class _?(\w+)", "".join(texts), re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []


def test_one_file_uses_the_private_names_of_scikit_learn():
    from sklearn import metrics, model_selection, utils

    owners = [utils, metrics.get_scorer("r2"), model_selection.GridSearchCV]
    private = {name for owner in owners for name in dir(owner) if re.match("_[a-z]", name)}
    private.discard("_heap")  # a module of theirs, and one of ours
    users = set()
    for path, text in SOURCES.items():
        own = set(re.findall(r"(?:def |self\.)(_\w+)(?:\(self| =|,)", text))
        if (set(re.findall(r'(?:\w\.|"|import )(_\w+)', text)) - own) & private:
            users.add(path.name)
    assert users == {"_sklearn.py"}


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/reference.md").read_text()
    names = [name for space in (gr, gr.stats, gr.schemes) for name in space.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


def test_a_cpu_job_imports_only_what_it_needs():
    code = """
import sys
import gpuresample as gr
print("numpy" in sys.modules)
gr.bootstrap([1.0, 2.0, 4.0, 9.0], "mean")
print({"cupy", "pandas", "sklearn", "scipy.stats"} & set(sys.modules))
"""
    assert run_python(code).split() == ["False", "set()"]


def test_docstring_examples():
    runner = doctest.DocTestRunner()
    for value in PUBLIC:
        for test in doctest.DocTestFinder().find(value, module=False, globs={"gr": gr, "np": np}):
            runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_print_what_they_show_and_their_links_resolve(page):
    text = page.read_text()
    assert with_results(page) == text
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_main_job(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["demo"])
    runpy.run_path(str(ROOT / "docs/examples/auto_bootstrap.py"), run_name="__main__")
    report = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines()[1:])
    # R's lm and boot give -0.1578447 and 0.00744.
    assert float(report["estimate"]) == pytest.approx(-0.1578447, abs=1e-6)
    assert float(report["standard error"]) == pytest.approx(0.00744, rel=0.01)
    assert {"95% interval", "device", "time"} <= set(report)


def test_the_cross_validation_examples():
    auto = runpy.run_path(str(ROOT / "docs/examples/auto_polynomials.py"))
    assert list(auto["ten_fold"].one_se_params_.values()) == [2]
    assert auto["table"]["LOOCV"][2] == pytest.approx(19.248213)
    choices = runpy.run_path(str(ROOT / "docs/examples/classifier_flexibility.py"))["choices"]
    assert 1 < choices["n_neighbors"] < 201
    assert choices["polynomialfeatures__degree"] > 1
