"""What all reports share: escaping, and how the page behaves in a browser."""

from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from browser import assert_fits_the_screen, opened
from dshlab.records.machine import this_machine
from dshlab.records.store import Records
from dshlab.report import document
from dshlab.report.escaping import markdown_text
from dshlab.report.plotting import legend_below
from dshlab.report.render import render

HOSTILE = (
    '"><script>alert(1)</script><img src=x onerror=alert(2)> | [a](http://localhost/) '
    "**b** _c_ ``` `<i>|` {{ 7*7 }} $x^2$ \n# title \x1b[2J \u202e" + "w" * 150
)
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def hostile_pages():
    def draw(axes):
        axes.plot([1, 2], label=HOSTILE[:110])
        legend_below(axes)

    figure = document.Figure("plot", draw, HOSTILE, ["simulated"])
    blocks = [
        *(kind(HOSTILE) for kind in (document.Heading, document.Text, document.Code)),
        document.Bullets([HOSTILE]),
        document.Table([HOSTILE, "n"], [[HOSTILE, 1]], HOSTILE, ["simulated"]),
        figure,
    ]
    answer = document.Answer(HOSTILE, HOSTILE, HOSTILE, code=HOSTILE)
    records = Records("study", HOSTILE, this_machine(), None, [])
    chapters = [document.Chapter(HOSTILE, records, [answer], blocks, blocks, blocks)]
    svg_of = {"plot": figure._repr_svg_()}
    title = f"</title>{HOSTILE}"
    return svg_of | {n: render(n, title, chapters, svg_of) for n in ("report.html", "report.md")}


@pytest.mark.posix
def test_hostile_text_stays_text_in_a_browser(tmp_path, hostile_pages):
    html = tmp_path / "report.html"
    # Without the page's content policy, so that escaping alone is on trial.
    html.write_text(hostile_pages["report.html"].replace("Content-Security", ""), encoding="utf-8")
    with opened(html) as (page, requests, dialogs):
        assert (requests, dialogs) == ([html.as_uri()], [])
        assert page.locator("script, i, img[onerror]").count() == 0
        assert page.locator("td").first.inner_text().startswith('"><script>alert(1)</script>')
        assert_fits_the_screen(page)


def test_hostile_text_stays_text_in_markdown(hostile_pages):
    tokens = MARKDOWN.parse(hostile_pages["report.md"])
    inline = [child.type for token in tokens for child in token.children or []]
    blocks = [token.type for token in tokens]
    assert not {"html_inline", "link_open"} & set(inline)
    assert {token.content.strip() for token in tokens if token.type == "html_block"} == {
        "<!-- generator: dshlab -->",
        "<details><summary>Details and method</summary>",
        "<details><summary>Words used in this report</summary>",
        "</details>",
    }
    assert (inline.count("image"), blocks.count("td_open"), blocks.count("fence")) == (3, 6, 4)
    assert sum(token.tag == "h1" for token in tokens) == 2


def test_hostile_text_leaves_a_figure_well_formed(hostile_pages):
    assert "<script>" in "".join(ElementTree.fromstring(hostile_pages["plot"]).itertext())


@settings(max_examples=500)
@given(
    st.text("ab1 \\`*_[]()<>|#~&!-+=.:/", min_size=1).map(str.strip).filter(lambda s: s.strip("` "))
)
def test_markdown_shows_any_text_as_it_is(text):
    opening, inline, _ = MARKDOWN.parse(markdown_text(text))
    assert opening.type == "paragraph_open"
    assert {child.type for child in inline.children} <= {"text", "code_inline"}
    shown = "".join(child.content for child in inline.children)
    assert shown.replace("`", "").replace(" ", "") == text.replace("`", "").replace(" ", "")


def test_a_log_axis_has_enough_ticks_and_gives_times_in_their_own_units():
    def draw(axes):
        axes.plot([105, 190], [50, 30_000])
        axes.set(xscale="log", yscale="log", xlabel="size (seq)", ylabel="wait (ms)")
        axes.figure.add_subplot(sharey=axes)

    svg = document.Figure("plot", draw, "", [])._repr_svg_()
    texts = set(ElementTree.fromstring(svg).itertext())
    assert {"120", "180", "size (seq)", "100 ms", "10 s", "wait"} <= texts


@pytest.mark.posix
def test_a_line_breaks_neither_in_an_amount_nor_in_an_option(tmp_path):
    texts = [document.Text("i" * n + " 25 s `blame --profile`") for n in range(50, 90)]
    chapter = document.Chapter("", Records("study", "", this_machine(), None, []), [], texts, [])
    html = tmp_path / "report.html"
    html.write_text(render("report.html", "", [chapter], {}), encoding="utf-8")
    with opened(html) as (page, _, _):
        parts = page.locator("main > p span")
        assert parts.evaluate_all("all => all.map(e => e.getClientRects().length)") == [1] * 80


@pytest.mark.posix
def test_a_figure_with_a_long_legend_can_be_read_whole_on_a_phone(tmp_path):
    def draw(axes):
        for words in range(1, 8):
            axes.plot([1, 2], label="a long name " * words)
        legend_below(axes)

    svg = document.Figure("plot", draw, "", [])._repr_svg_()
    html = tmp_path / "figure.html"
    html.write_text(f"<style>svg {{ width: 358px; height: auto }}</style>{svg}", encoding="utf-8")
    with opened(html) as (page, _, _):
        frame, plot = (page.locator(part).bounding_box() for part in ("svg", "#axes_1"))
        texts = [text.bounding_box() for text in page.locator("text").all()]
        sizes_px = page.locator("text").evaluate_all(
            "all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a)"
        )
    assert min(sizes_px) >= 11
    assert all(0 <= text["x"] - frame["x"] <= frame["width"] - text["width"] for text in texts)
    assert plot["height"] > 200
