import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run(program, folder):
    arguments = [sys.executable, "-W", "error", "-c", program]
    result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("block", "claim"),
    [
        (0, "model.relevance_.idxmax() in ('bmi', 's5') and (low < high).all()"),
        (1, "study.best_params['depth'] == 3 and study.best_value < 0.01"),
    ],
)
def test_the_readme_examples_do_what_they_say(block, claim, tmp_path):
    run(f"{python_blocks('README.md')[block]}\nassert {claim}", tmp_path)


@pytest.mark.parametrize(
    ("page", "claim"),
    [
        ("docs/regression.md", "model.score(X, y) > 0.95"),
        ("docs/architecture.md", "model.converged_ and study.best_value < 0.01"),
    ],
)
def test_a_pages_code_runs_from_the_top(page, claim, tmp_path):
    run("\n".join([*python_blocks(page), f"assert {claim}"]), tmp_path)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
