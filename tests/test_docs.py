"""The reference covers every public function. Building the site checks the tour."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pmc_ref

DOCS = Path(__file__).parents[1] / "docs"


def public_modules():
    names = [info.name for info in pkgutil.walk_packages(pmc_ref.__path__, "pmc_ref.")]
    names = [name for name in names if "._" not in name and not name.startswith("pmc_ref.cli.")]
    return [pmc_ref, *map(importlib.import_module, names)]


def public_objects(modules):
    return {f"{m.__name__}.{n}": getattr(m, n) for m in modules for n in getattr(m, "__all__", ())}


OBJECTS = public_objects(public_modules())
FUNCTIONS = {name: item for name, item in OBJECTS.items() if inspect.isfunction(item)}
METHODS = {
    f"{name}.{key}": method
    for name, item in OBJECTS.items()
    if inspect.isclass(item)
    for key, method in inspect.getmembers(item, inspect.isroutine)
    if key in vars(item) and not key.startswith("_")
}


def test_the_reference_renders_every_public_module():
    pages = "".join(page.read_text(encoding="utf-8") for page in (DOCS / "api").glob("*.rst"))
    rendered = map(importlib.import_module, re.findall(r"automodule:: (\S+)", pages))
    assert set(public_objects(rendered)) == set(OBJECTS)
    assert {"pmc_ref.product.estimate", "pmc_ref.validate.gallery.Fault"} <= set(OBJECTS)


def test_every_public_module_lists_its_names():
    unlisted = [module.__name__ for module in public_modules() if not hasattr(module, "__all__")]
    assert set(unlisted) <= {"pmc_ref.errors"}  # the package itself exports the errors


def test_every_function_has_a_doctest():
    parse = doctest.DocTestParser().get_examples
    assert not [name for name, function in FUNCTIONS.items() if not parse(function.__doc__ or "")]


def test_every_method_is_described():
    assert not [name for name, method in METHODS.items() if not inspect.getdoc(method)]
