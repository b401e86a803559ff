"""Imports go one way. Every statement counts, inside a function or `if TYPE_CHECKING` too."""

import ast
import graphlib
import importlib.util
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROOT_MODULES = {
    *("kernels", "gp", "bayesopt"),
    *("gp_data", "gp_experiment_plots", "gp_notebook", "gp_progress"),
    *("bo_objectives", "bo_experiment_plots", "bo_experiment_tools"),
    *("gp_model", "gp_plots"),
    *("bo_space", "bo_study", "bo_trial", "bo_optuna", "bo_sklearn", "bo_plots"),
}
ROOMS = {"core", "tables", "estimators", "tuning", "textbook"}
BASES = {"core", "tables"}
OPEN_TO_ROOMS = {"kernels", "gp_progress", "bo_trial"}
HEAVY = {"pandas", "sklearn", "matplotlib"}

FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in [*ROOT.glob("*.py"), *ROOT.glob("gpbo/**/*.py")]
}


def imports_in(source, package):
    """The modules that the source names: ours in full, and libraries by their top-level name."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{base}.{alias.name}" for alias in node.names)
            names |= {member if member in FILES else base for member in members}
    return {name if name in FILES else name.partition(".")[0] for name in names}


IMPORTS = {
    module: imports_in(file.read_text("utf-8"), ".".join(file.relative_to(ROOT).parent.parts))
    for module, file in FILES.items()
}


def room_of(module):
    return module.split(".")[1] if module.startswith("gpbo.") else None


def modules_in(room):
    return {module for module in FILES if room_of(module) == room}


def reached_from(modules):
    """These modules and all that they import, at any depth, with the packages on the way."""
    reached, waiting = set(), set(modules)
    while waiting:
        reached.add(module := waiting.pop())
        waiting |= {*IMPORTS.get(module, ()), module.rpartition(".")[0]} - reached - {""}
    return reached


def test_nested_relative_and_typing_imports_are_seen():
    source = """
if TYPE_CHECKING:
    from gpbo.core import linalg
def function():
    import pandas.api.types
    from .checks import inside
"""
    expected = {"gpbo.core.linalg", "pandas", "gpbo.textbook.checks"}
    assert imports_in(source, "gpbo.textbook") == expected


def test_the_root_holds_its_18_modules_and_the_package_only_its_rooms():
    assert {file.stem for file in ROOT.glob("*.py")} == ROOT_MODULES and len(ROOT_MODULES) == 18
    assert {room_of(module) for module in FILES} - {None} == ROOMS
    assert IMPORTS["gpbo"] == set()


def test_the_tests_mirror_the_rooms():
    assert {file.parent.name for file in ROOT.glob("tests/*/test_*.py")} == ROOMS


@pytest.mark.parametrize("module", sorted(ROOT_MODULES))
def test_a_root_module_does_more_than_re_export(module):
    body = ast.parse(FILES[module].read_text("utf-8")).body
    assert any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in body)


@pytest.mark.parametrize("room", sorted(ROOMS))
def test_a_room_imports_only_itself_the_bases_and_the_open_root_modules(room):
    rooms = {room} if room in BASES else {room, *BASES}
    allowed = set().union(*map(modules_in, rooms), () if room in BASES else OPEN_TO_ROOMS)
    imports = [(module, name) for module in modules_in(room) for name in IMPORTS[module]]
    assert [(module, name) for module, name in imports if name in FILES.keys() - allowed] == []
    # Nor through a root module.
    assert {room_of(module) for module in reached_from(modules_in(room))} <= {*rooms, None}


def test_reading_a_table_needs_no_model():
    assert reached_from(modules_in("tables")) & {"jax", "sklearn", "matplotlib"} == set()


def test_kernels_stands_on_the_core_alone():
    assert IMPORTS["kernels"] & FILES.keys() <= modules_in("core")


@pytest.mark.parametrize("module", ["kernels", "gp", "bayesopt", *sorted(modules_in("core"))])
def test_the_numerical_modules_need_no_tables_estimators_or_plots(module):
    assert reached_from([module]) & HEAVY == set()


def test_there_is_no_cycle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) >= FILES.keys()


def parted(one, other):
    """The two siblings that hold these modules, with the rooms beside the root modules."""
    paths = [module.removeprefix("gpbo.").split(".") for module in (one, other)]
    depth = next(k for k in itertools.count(1) if paths[0][:k] != paths[1][:k])
    return [".".join(path[:depth]) for path in paths]


def test_siblings_are_folders_rooms_or_root_modules():
    assert parted("gpbo.tuning.space.domain", "gpbo.tuning.goal") == ["tuning.space", "tuning.goal"]
    assert parted("bo_space", "gpbo.tuning.space.domain") == ["bo_space", "tuning"]


def test_no_two_folders_import_each_other_nor_a_root_module_and_a_room():
    folders = {m.removeprefix("gpbo.") for m, file in FILES.items() if file.stem == "__init__"}
    siblings = graphlib.TopologicalSorter()
    for module, names in IMPORTS.items():
        for pair in (parted(module, name) for name in names & FILES.keys()):
            if set(pair) <= folders | ROOT_MODULES:
                siblings.add(*pair)
    siblings.prepare()  # raises, and names the cycle


def test_only_gp_and_bayesopt_turn_on_64_bit_mode():
    others = sorted(ROOT_MODULES - {"gp", "bayesopt"})
    assert reached_from(others) & {"gp", "bayesopt"} == set()
    code = f"""
import jax, {", ".join(others)}
assert not jax.config.jax_enable_x64
for module in "gp", "bayesopt":
    __import__(module)
    assert jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", False)
"""
    environment = os.environ | {"JAX_ENABLE_X64": "0"}
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment)
    assert result.returncode == 0
