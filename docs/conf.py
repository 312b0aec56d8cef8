"""The site: ``sphinx-build -W --keep-going docs docs/_build/html``. It needs no network."""

import re
import sys
from pathlib import Path

from docutils import nodes
from sphinx.util import logging

sys.path.insert(0, str(Path(__file__).parents[1]))

from pmc_ref import __version__ as release

project = "pmc_ref"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.viewcode", "numpydoc", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build", "tour"]
default_role = "py:obj"

smartquotes_action = "qe"  # dashes stay, for options such as --help
html_theme = "furo"
html_title = f"pmc_ref {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types, with their shapes
autodoc_preserve_defaults = True
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "tour",
    "gallery_dirs": "chapters",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "run_stale_examples": True,  # a chapter can break without being edited
    "image_srcset": ["2x"],
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": sys.maxsize,
    "show_signature": False,
}


def mark_exercises(app, doctree):
    """Require that two first tries do not pass and that two solutions do, and fold the latter."""
    if not app.env.docname.startswith("chapters/") or app.env.docname == "chapters/index":
        return
    sections = {section[0].astext(): section for section in doctree.findall(nodes.section)}
    for title, allowed in [("Exercises", {"fail", "inconclusive"}), ("Solutions", {"pass"})]:
        blocks = sections[title].findall(nodes.literal_block)
        marks = [b.astext().split(":")[0] for b in blocks if "sphx-glr-script-out" in b["classes"]]
        if len(marks) != 2 or not allowed.issuperset(marks):
            logging.getLogger(__name__).warning(f"{title} got {marks}", location=app.env.docname)
    solutions = sections["Solutions"]
    last = [block for block in solutions if isinstance(block, nodes.literal_block)][-1]
    solutions.insert(solutions.index(last) + 1, nodes.raw("", "</details>", format="html"))
    solutions.insert(1, nodes.raw("", "<details><summary>Show them</summary>", format="html"))


def introduce_module(app, what, name, module, options, lines):
    """List a module's names below its docstring, whose headings must not swallow them."""
    if what != "module":
        return
    text = re.sub(r"^(\w+)\n-+$", r".. rubric:: \1\n", "\n".join(lines), flags=re.MULTILINE)
    lines[:] = text.split("\n")
    names = [name for name in module.__all__ if callable(getattr(module, name))]
    if len(names) > 2:
        lines += ["", ".. autosummary::", "   :nosignatures:", "", *(f"   {n}" for n in names), ""]


def link_short_name(app, env, node, text):
    """Link `Estimate` or `validate.Report` from any page, if just one public name ends so."""
    ending = f".{node['reftarget']}"
    found = [name for name in env.domains["py"].objects if name.endswith(ending)]
    if (
        node.get("refdomain") == "py"
        and len(found) == 1
        and (ending[1].isupper() or "." in ending[1:])
    ):
        page = node.get("refdoc", env.docname)
        return env.domains["py"].resolve_xref(env, page, app.builder, "obj", found[0], node, text)
    return None


def setup(app):
    app.connect("doctree-read", mark_exercises)
    app.connect("autodoc-process-docstring", introduce_module)
    app.connect("missing-reference", link_short_name)
