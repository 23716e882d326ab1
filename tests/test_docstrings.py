"""Every public name has a numpydoc docstring with all its parameters and a working example."""

import doctest
import inspect
import shutil

import pytest
from numpydoc.docscrape import NumpyDocString

import askwood


def iterate_public_methods():
    seen = set()
    for name in askwood.__all__:
        if inspect.isclass(owner := getattr(askwood, name)):
            for method_name, method in inspect.getmembers(owner, inspect.isfunction):
                is_ours = method.__module__.startswith("askwood.")
                if is_ours and not method_name.startswith("_") and method not in seen:
                    seen.add(method)
                    yield pytest.param(method, id=f"{name}.{method_name}")


def list_undocumented_parameters(definition):
    sections = NumpyDocString(inspect.getdoc(definition) or "")
    assert sections["Summary"] != [""]
    documented = {
        name.strip("\\* ")
        for section in ("Parameters", "Other Parameters", "Attributes")
        for entry in sections[section]
        if entry.type and entry.desc
        for name in entry.name.split(",")
    }
    if inspect.isclass(definition) and not inspect.isfunction(definition.__init__):
        return []  # an exception with the built-in constructor
    parameters = inspect.signature(definition).parameters
    return [name for name in parameters if name not in {"self", *documented} and name[0] != "_"]


@pytest.mark.parametrize("name", askwood.__all__)
def test_all_parameters_are_documented(name):
    assert list_undocumented_parameters(getattr(askwood, name)) == []


@pytest.mark.parametrize("method", list(iterate_public_methods()))
def test_all_method_parameters_are_documented(method):
    assert list_undocumented_parameters(method) == []


@pytest.mark.filterwarnings("ignore::askwood.Notice")
@pytest.mark.parametrize("name", askwood.__all__)
def test_example_runs(name, examples, tmp_path, monkeypatch):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    docstring = inspect.getdoc(getattr(askwood, name))
    test = doctest.DocTestParser().get_doctest(docstring, {}, name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert test.examples
    assert runner.run(test).failed == 0
