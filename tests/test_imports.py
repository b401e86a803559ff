import ast
from pathlib import Path

import pytest

MODULES = {path.stem: path for path in Path(__file__).parents[1].glob("*.py")}
BASE = {name for name in MODULES if name.startswith("kernel")} | {"gp_linalg"}
TEXTBOOK = {"gp", "bayesopt"}


def reached_from(name, found):
    """Every module that importing this one imports."""
    for node in ast.parse(MODULES[name].read_text("utf-8")).body:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) else []
        for imported in {name.partition(".")[0] for name in names} - found:
            found.add(imported)
            if imported in MODULES:
                reached_from(imported, found)
    return found


@pytest.mark.parametrize("name", sorted(MODULES))
def test_imports_go_one_way(name):
    reached = reached_from(name, set())
    if name in BASE:
        assert reached & set(MODULES) <= BASE
    if name in BASE | TEXTBOOK:
        assert not reached & {"pandas", "sklearn", "matplotlib"}
    else:
        assert not reached & TEXTBOOK
    if name.startswith("gp"):
        assert not [module for module in reached if module.startswith("bo_")]
