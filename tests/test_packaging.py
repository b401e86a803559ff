"""The wheel holds every module and MNIST and nothing else, and every bound can be tested."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel built, without git's ignore rules, from a copy that holds air-quality data too."""
    source = tmp_path_factory.mktemp("source")
    for file in [*ROOT.glob("*.py"), ROOT / "pyproject.toml", ROOT / "README.md"]:
        shutil.copy(file, source)
    for folder in "data", "gpbo":
        shutil.copytree(ROOT / folder, source / folder)
    for stray in ["data/air_quality/AirQualityUCI.csv", "tests/test_gp.py", "examples/gp_demo.py"]:
        (source / stray).parent.mkdir(exist_ok=True)
        (source / stray).touch()
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
    subprocess.run(build, cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_exactly_the_modules_and_mnist(wheel):
    modules = {
        file.relative_to(ROOT).as_posix()
        for file in [*ROOT.glob("*.py"), *ROOT.glob("gpbo/**/*.py")]
    }
    data = {f"gpbo/data/{file.name}" for file in (ROOT / "data").glob("*-ubyte.gz")}
    shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == modules | data | {"gpbo/data/README.md"}


def test_mnist_loads_from_the_wheel_in_an_empty_folder(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    code = f"""
import bo_objectives, gpbo.textbook.mnist
assert gpbo.textbook.mnist.__file__.startswith({str(tmp_path)!r})
print(bo_objectives.load_MNIST_dataset_with_validation_split()[0].shape)
"""
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert printed.strip() == b"(784, 50000)"


def test_every_dependency_has_no_cap_and_a_lower_bound_that_the_oldest_run_installs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pins = subprocess.check_output([sys.executable, ".ci/lower_bounds.py"], cwd=ROOT, text=True)
    for requirement in map(Requirement, project["dependencies"]):
        (bound,) = requirement.specifier
        assert bound.operator == ">=" and f"{requirement.name}=={bound.version}" in pins.split()
