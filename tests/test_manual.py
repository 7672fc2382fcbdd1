import doctest
import re
import shlex
from operator import attrgetter
from pathlib import Path

import pytest

import rbmkit
from rbmkit.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# The language of the examples that need real data.
WITH_DATA = "{.python .data}"


def examples_of(page, language="python"):
    return re.findall(
        rf"```{re.escape(language)}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.name)
def test_the_examples_run_without_a_warning(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec("\n".join(examples_of(page)), {"__name__": __name__})
    for line in "".join(examples_of(page, "console")).splitlines():
        assert main(shlex.split(line)[1:]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples_of(page, WITH_DATA)], ids=lambda page: page.name
)
def test_the_examples_on_real_data_run_without_a_warning(page, data_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec("\n".join(examples_of(page, WITH_DATA)), {"__name__": __name__})


# These classes name a public module as their own, so pytest's search for doctests passes them by.
@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "RBM",
        "DBM",
        "DBN",
        "BoltzmannMachine",
        "RBMClassifier",
        "RBMImputer",
        "BernoulliRBM",
        "words.LanguageModel",
    ],
)
def test_the_examples_of_the_estimators_give_what_they_show(name):
    text = attrgetter(name)(rbmkit).__doc__
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, "", 0))
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    for path in re.findall(r"`(\w+/[\w/]+\.(?:py|pyx|c|h))`", page.read_text(encoding="utf-8")):
        assert (ROOT / path).exists() or (ROOT / "rbmkit" / path).exists(), path


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for page in ROOT.glob("docs/*.md"):
        assert f"](docs/{page.name})" in readme


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\(([^)#:]+)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
