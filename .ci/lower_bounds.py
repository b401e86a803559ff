"""Print pip constraints that pin each requirement of pyproject.toml to its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
for requirements in [project["dependencies"], *project["optional-dependencies"].values()]:
    for requirement in requirements:
        if bound := re.match(r"([\w.-]+).*?[>~]=\s*([\w.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")

# A later one warns about the oldest matplotlib's calls, and the tests take warnings for errors.
print("pyparsing<3.3")
