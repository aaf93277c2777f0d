"""Imports run one way: from a package to the rows below its own."""

import ast
import graphlib
from importlib.util import resolve_name

import pytest

from tests.support.programs import ROOT

TOP = "ollama_exporter"
ROWS = (  # from the bottom
    {"records"},
    {"sizing"},
    {"sources", "grammar"},
    {"tracker", "advice"},
    {"metrics", "findings"},
    {"collect", "web", "proxy"},
    {"cli"},
)
# `__init__` has the version, which anything may read, and `__main__` starts the command line.
ROW = {"__init__": -1, "__main__": len(ROWS)} | {name: n for n, row in enumerate(ROWS) for name in row}
# These work from a snapshot alone, so they can neither wait for a source nor read state that is changing.
SNAPSHOT_READERS = {"metrics", "findings", "advice"}
LIVE = {"tracker", "sources"}


def module_name(path):
    return ".".join((TOP, *path.removesuffix(".py").split("/"))).removesuffix(".__init__")


def package_of(module):
    return (*module.split("."), "__init__")[1]


def imported_names(path, source):
    """Every import, also those in functions and those for the type checker."""
    parent = ".".join((TOP, *path.split("/")[:-1]))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), parent)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def import_graph(files):
    """The modules that each module imports. `files` is source text by path."""
    modules = set(map(module_name, files))
    return {
        module_name(path): {
            name if name in modules else name.rpartition(".")[0]
            for name in imported_names(path, source)
            if name.partition(".")[0] == TOP
        }
        for path, source in files.items()
    }


def outside_the_rows(files):
    places = ("__init__.py", "__main__.py", *(f"{name}/" for row in ROWS for name in row))
    return [path for path in files if not path.startswith(places)]


def crossings(files):
    for module, targets in import_graph(files).items():
        for target in sorted(targets):
            importer, imported = package_of(module), package_of(target)
            if importer != imported and {importer, imported} <= ROW.keys():
                yield importer, imported, f"{module} imports {target}"


def not_downwards(files):
    return [line for importer, imported, line in crossings(files) if ROW[imported] >= ROW[importer]]


def past_the_snapshot(files):
    return [
        line
        for importer, imported, line in crossings(files)
        if importer in SNAPSHOT_READERS and imported in LIVE
    ]


def circle(files):
    try:
        graphlib.TopologicalSorter(import_graph(files)).prepare()
    except graphlib.CycleError as error:
        return [" imports ".join(reversed(error.args[1]))]
    return []


RULES = (outside_the_rows, not_downwards, past_the_snapshot, circle)


@pytest.mark.parametrize("rule", RULES)
def test_nothing_is(rule):
    root = ROOT / "exporter" / TOP
    files = {path.relative_to(root).as_posix(): path.read_text() for path in sorted(root.rglob("*.py"))}
    assert set(map(package_of, map(module_name, files))) >= ROW.keys()
    breaches = rule(files)
    assert not breaches, "\n".join(breaches)


SOUND = {
    "__init__.py": "__version__ = '1'",
    "__main__.py": "from ollama_exporter.cli import main",
    "cli/__init__.py": "def main():\n    from ollama_exporter.tracker import Tracker",
    "grammar/table.py": "import re",
    "metrics/state.py": "from ollama_exporter.records import units",
    "records/units.py": "from ollama_exporter import __version__",
    "sources/api.py": "from ollama_exporter.sources.client import Client",
    "sources/client.py": "from ollama_exporter.sources.endpoint import parse",
    "sources/endpoint.py": "",
    "tracker/__init__.py": "from ollama_exporter.tracker import state",
    "tracker/state.py": "from ollama_exporter.grammar.table import Table",
}


@pytest.mark.parametrize(
    ("path", "source", "rule"),
    [
        ("records/units.py", "", None),
        ("helpers.py", "", outside_the_rows),
        ("sizing.py", "", outside_the_rows),
        ("helpers/text.py", "from ollama_exporter.records import units", outside_the_rows),
        ("records/units.py", "import ollama_exporter.grammar.table as table", not_downwards),
        ("sizing/fit.py", "from ollama_exporter import tracker", not_downwards),
        (
            "sizing/fit.py",
            "if TYPE_CHECKING:\n    from ollama_exporter.tracker import Tracker",
            not_downwards,
        ),
        ("sources/api.py", "def read():\n    from ollama_exporter.grammar.table import Table", not_downwards),
        ("sources/api.py", "from ..grammar import table", not_downwards),
        ("__init__.py", "from .grammar import table", not_downwards),
        ("metrics/state.py", "from ollama_exporter.tracker.state import State", past_the_snapshot),
        ("findings/health.py", "from ollama_exporter import tracker", past_the_snapshot),
        ("advice/remedies.py", "from ollama_exporter.sources import api", past_the_snapshot),
        ("sources/endpoint.py", "def parse():\n    from . import api", circle),
        ("tracker/state.py", "from ollama_exporter.tracker import Tracker", circle),
    ],
)
def test_a_planted_breach_is_caught_by_its_rule_alone(path, source, rule):
    assert [broken for broken in RULES if broken(SOUND | {path: source})] == ([rule] if rule else [])
