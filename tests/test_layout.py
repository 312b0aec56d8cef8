"""The package's design, as docs/layout.rst states it: imports point one way."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import pmc_ref

ROOT = Path(pmc_ref.__file__).parent
#: A part may import itself and the parts in earlier rows.
LAYERS = [
    ["errors"],
    ["_core"],
    ["_draws", "results"],
    ["_stats"],
    ["chains", "diagnostics", "targets"],
    ["_samplers", "_pmc"],
    ["rejection", "metropolis", "product", "finite"],
    ["gibbs"],
    ["fusion", "validate"],
    ["plot"],
    ["cli"],
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
#: What the order allows, but would let a mistake hide in both a result and its check.
INDEPENDENT = {
    "fusion": {"product", "_pmc"},
    "finite": {"_samplers"},
    "validate": {"_samplers", "_pmc", "rejection", "metropolis", "gibbs", "product"},
}

TREES = {
    path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.rglob("*.py")
    if path.parent != ROOT or not path.name.startswith("__")
}


def imports(tree):
    """Yield each name imported from the package, anywhere in a module, as a list of its parts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, *parts = (prefix + alias.name).split(".")
                if package == "pmc_ref" and parts and parts != ["__version__"]:
                    yield parts


def faults(part, tree):
    found = []
    for other, *inside in imports(tree):
        if other == part:
            continue
        if LEVEL[other] >= LEVEL[part] or other in INDEPENDENT.get(part, ()):
            found.append(f"{part} must not import {other}")
        if any(name.startswith("_") for name in inside):
            found.append(f"{'.'.join([other, *inside])} is private to {other}")
    return found


def test_imports_point_one_way_and_leave_private_names_alone():
    found = {path: faults(path.parts[0].removesuffix(".py"), tree) for path, tree in TREES.items()}
    assert not {str(path): problems for path, problems in found.items() if problems}


@pytest.mark.parametrize(
    ("part", "line"),
    [
        ("targets", "from pmc_ref import metropolis"),
        ("product", "def lazily():\n import pmc_ref.validate"),
        ("fusion", "from pmc_ref._pmc.parts import ols"),
        ("cli", "from pmc_ref.plot._style import plain"),
    ],
)
def test_a_wrong_import_is_noticed(part, line):
    assert faults(part, ast.parse(line))


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]


def test_modules_load_when_they_are_first_used():
    program = (
        "import sys, pmc_ref; assert 'numpy' not in sys.modules; "
        "pmc_ref.metropolis.sample; assert 'pmc_ref.validate' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
    assert not hasattr(pmc_ref, "metroplis")
