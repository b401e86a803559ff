"""The code in the README and in every page of the docs runs, and does what the text says."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# What must hold once a page's code has run from the top.
CLAIMS = {
    "README.md": [
        "model.relevance_.idxmax() in ('bmi', 's5') and (low < high).all()",
        "study.best_params['depth'] == 3 and study.best_value < 0.01",
    ],
    "architecture.md": ["model.converged_ and study.best_value < 0.01"],
    "classification.md": ["model.relevance_['dose'] > 0.9 and model.score(X, labels) > 0.85"],
    "forecasting.md": [
        "model.description_ == 'a cycle of 1.00 years on a rising trend'",
        "model.forecast(12).iloc[-1]['low'] < 134 < model.forecast(12).iloc[-1]['high']",
    ],
    "kernels.md": ["model.score(X, y) > 0.95"],
    "noise.md": [
        "list(robust.outliers_) == [62] and not len(constant.outliers_)",
        "np.diff(robust.predict(X[::119], return_std=True)[1]) > 0.1",
        "loans.predict(X).mean() < 0 and returns.mean() < 0 and not len(loans.outliers_)",
    ],
    "questions.md": [
        "effects['low']['heat'] < 0 < effects['high']['heat']",
        "1.8 < effects['effect']['dose'] < 2.2",
        "helped[:, 0].mean() < alone[:, 0].mean() / 2 and 'new groups' in scores['question']",
    ],
    "regression.md": ["model.score(X, y) > 0.95"],
    "saving.md": ["np.allclose(loaded.predict(X), model.predict(X))"],
    "studies.md": ["abs(mean[0] - np.sin(1)) < 0.1", "y_best < -1.28 and Xs.shape == (1, 20)"],
    "tuning.md": ["study.best_params['depth'] == 3 and study.best_value < 0.2"],
}

# Any other warning is an error.
EXPECTED_WARNINGS = {"noise.md": ".*look like recording errors"}


def python_blocks(page):
    blocks = re.findall(
        r"^ *```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    return [textwrap.dedent(block) for block in blocks]


@pytest.mark.parametrize("page", [*filter(python_blocks, PAGES)], ids=lambda page: page.name)
def test_a_pages_code_runs_from_the_top(page, tmp_path):
    claims = [f"assert {claim}, {claim!r}" for claim in CLAIMS.get(page.name, [])]
    code = python_blocks(page) + claims
    if expected := EXPECTED_WARNINGS.get(page.name):
        code.insert(0, f"import warnings; warnings.filterwarnings('ignore', {expected!r})")
    arguments = [sys.executable, "-W", "error", "-c", "\n".join(code)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")


def test_every_claim_has_a_page_with_code():
    assert set(CLAIMS) <= {page.name for page in PAGES if python_blocks(page)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_a_section_find_it(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text("utf-8"))
    missing = [
        f"{path}#{anchor}"
        for path, anchor in links
        if anchor not in anchors(page.parent / (path or page.name))
    ]
    assert missing == []


def test_every_picture_is_shown():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [it.name for it in ROOT.glob("docs/images/*") if f"images/{it.name})" not in text] == []
