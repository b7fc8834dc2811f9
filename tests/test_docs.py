"""The README, the manual and the demo all run."""

import re
import runpy
from pathlib import Path

import pytest
from helpers import run_python
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent


def code_of(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    )


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_of(page)]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(code_of(page), page.name, "exec"), {"__name__": "example"})
    pyplot.close("all")


@pytest.mark.slow
def test_the_documented_back_end_is_found_by_its_entry_point(tmp_path):
    page = ROOT / "docs" / "writing_backends.md"
    (tmp_path / "my_simulator.py").write_text(code_of(page), "utf-8")
    name, target = re.search(
        r'^(\w+) = "(my_simulator:\w+)"', page.read_text("utf-8"), re.MULTILINE
    ).groups()
    metadata = tmp_path / "my_simulator-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-simulator\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[qml_adaptive_lo.backends]\n{name} = {target}\n")
    code = (
        f"from qml_adaptive_lo.testing import check_backend; check_backend({name!r}); print('ok')"
    )
    assert run_python(code, cwd=tmp_path) == "ok\n"


def test_the_map_of_the_paper_names_real_tests():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "paper.md").read_text("utf-8")))
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/*.py"))
    assert named and named <= set(re.findall(r"def (test_\w+)", sources))


def test_the_methods_page_maps_its_symbols_to_real_names():
    page = (ROOT / "docs" / "methods.md").read_text("utf-8")
    tables = re.findall(r"^(\| Symbol \| In .*)\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    assert tables
    for heading, rows in tables:
        for row in rows.splitlines():
            names = re.findall(r"`(.+?)`", heading + row)
            (file,) = (name for name in names if name.endswith(".py"))
            folder = "plugins" if file.startswith("qml_adaptive_lo_") else "qml_adaptive_lo"
            words = set(re.findall(r"\w+", (ROOT / folder / file).read_text("utf-8")))
            assert {part for name in names if name != file for part in name.split(".")} <= words, (
                row
            )


def test_docstrings_cite_real_sections_of_the_methods_page():
    page = (ROOT / "docs" / "methods.md").read_text("utf-8")
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("qml_adaptive_lo/**/*.py"))
    cited = set(re.findall(r'Methods,\s+"(.+?)"', sources))
    assert cited and cited <= set(re.findall(r"^#+ (.*)", page, re.MULTILINE))


def test_the_demo_prints_both_accuracies(capsys):
    runpy.run_path(str(ROOT / "tutorials" / "demo.py"))
    accuracies = re.findall(r"(0\.\d{3}) +\d+ ms", capsys.readouterr().out)
    assert len(accuracies) == 2 and min(map(float, accuracies)) > 0.93
