"""The examples in the docs. `sh` and `python` blocks run; commands that take minutes must parse."""

import inspect
import re
import shlex
import shutil
import subprocess

import pytest

import dshlab
from doc_examples import ROOT, blocks, run_examples
from dshlab import Recipe, example_home, generate
from dshlab.cli.main import COMMANDS, build_parser

PAGES = [ROOT / "README.md", ROOT / "corpora/README.md", *sorted(ROOT.glob("docs/*.md"))]
TRANSLATIONS = [ROOT / "README.zh.md", *sorted(ROOT.glob("docs/zh/*.md"))]
LAUNCHES_THE_HARNESS = re.compile(
    r"dshlab (blame|growth)|--verify|--measure|(Harness|experiment)\("
)


def lines_starting(word, text):
    lines = (re.split(" > |  ", line.strip())[0] for line in text.splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(f"{word} ")]


def runnable_pages():
    for page in PAGES:
        if page.name == "experiment.md":  # test_experiment.py runs it, and checks its results.
            continue
        if code := "".join(code for _, code in blocks(page, "sh", "python")):
            marks = [pytest.mark.harness] * bool(LAUNCHES_THE_HARNESS.search(code))
            yield pytest.param(page, id=str(page.relative_to(ROOT)), marks=marks)


@pytest.mark.posix
@pytest.mark.parametrize("page", list(runnable_pages()))
def test_a_pages_examples_run_in_order(tmp_path, page):
    home = example_home(tmp_path / "home")
    (home / "profiles/sdk").mkdir(parents=True)
    (home / "profiles/sdk/package.json").write_text(
        '{"dsh": {"profile": {"bundles": ["@deepseek-ai/dsh-base", "@deepseek-ai/dsh-sdk-app"]}}}'
    )
    generate(Recipe(5_000, restarts=1, fault="dangling-call"), tmp_path / "session.jsonl.zstd")
    run_examples(page, tmp_path)


def test_every_other_command_shown_is_one_that_exists(cli):
    shown = [code for page in PAGES for _, code in blocks(page, "text", "console")]
    shown += [cli(command, "--help").out.partition("example")[2] for command in COMMANDS]
    commands = [words[1:] for text in shown for words in lines_starting("dshlab", text)]
    assert len(commands) > 20
    for words in commands:
        build_parser(words[0]).parse_args(words)
    targets = [words for text in shown for words in lines_starting("make", text)]
    assert {"bench", "test", "notebooks"} <= {words[1] for words in targets}
    for words in targets if shutil.which("make") else ():
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES + TRANSLATIONS, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_page_shows_each_function_as_it_is():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    public = {name: getattr(dshlab, name) for name in dshlab.__all__ if name != "bundled_plugin"}
    functions = {name: found for name, found in public.items() if inspect.isfunction(found)}
    assert len(functions) > 20
    for name, function in functions.items():
        bare = [
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(function).parameters.values()
        ]
        shown = re.sub(r"Budgets\(.*?\)|<function .*? at \w+>", "…", str(inspect.Signature(bare)))
        assert f"`{name}{shown}`" in page
