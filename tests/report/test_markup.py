"""Markup or a formula in a name or an error stays text."""

import csv
import io
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from installed import compare
from llmload_plugins.outputs import junit, spreadsheets
from markdown_it import MarkdownIt
from reports import awkward, cell, report

from llmload.report import console, html, markdown
from llmload.report.summary import summarise

MARKUP = [
    "</script><img src=x onerror=alert(1)>'\"&amp;",
    "[link](https://example.com) ![i](x) **b** _i_ `c` ~~s~~ a|b \\",
    "[bold red]x[/nothing] :smile: {{ 7 * 7 }}",
    "]]></testsuite><!--",
]
CONTROLS = "a\x1b[2J\x1b]0;title\x07\x00\x9b\ufffe\r\n# b"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


def from_markdown(page):
    return MarkdownIt().enable(["table", "strikethrough"]).render(markdown.render(page))


def comparison(text):
    return compare({text: awkward(text), "other": awkward(text)})


PAGES = {
    "report.html": lambda text: html.render(awkward(text)),
    "a tab": lambda text: html.render(awkward(text), live=True, only=[text]),
    "report.md": lambda text: from_markdown(summarise(awkward(text))),
    "compare's Markdown": lambda text: from_markdown(comparison(text).summary),
    "compare's HTML": lambda text: html.page(comparison(text).summary, html.Part("a", comparison(text).sections), []),
}


@pytest.mark.parametrize("text", MARKUP)
@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_the_text_and_no_more_elements(name, text):
    page = Page(PAGES[name](text))
    assert text in page.text
    assert page.tags == Page(PAGES[name]("plain")).tags


def test_markdown_mentions_and_links_nobody():
    text = markdown.render(summarise(report(cell(), verdict="@team #12 https://example.com www.example.com")))
    assert r"@&#8203;team \#12 https\://example.com www\.example.com" in text


@pytest.mark.parametrize("text", MARKUP)
def test_the_console_and_junit_keep_it(text, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    console.show(awkward(text), Path(), file := io.StringIO())
    assert file.getvalue().endswith(f"FAILED: {text}\n")
    assert ElementTree.fromstring(junit.render(awkward(text))["junit.xml"]).find(".//failure").text == text


def test_control_characters_are_spelled_out_everywhere(monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    run = awkward(CONTROLS)
    console.show(run, Path(CONTROLS), file := io.StringIO())
    outputs = [file.getvalue(), junit.render(run)["junit.xml"], markdown.render(summarise(run)), html.render(run)]
    for output in [*outputs, *spreadsheets.render(run).values()]:
        assert not set(output) & set("\x1b\x07\x00\x9b\ufffe\r")
    assert all(r"x1b" in output for output in outputs)


@given(st.text(st.characters(), max_size=20))
def test_junit_is_always_well_formed(text):
    assert ElementTree.fromstring(junit.render(awkward(text))["junit.xml"].encode()).get("failures") == "3"


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\t=1", " =1", "a;=1", 'a",=1'])
@pytest.mark.parametrize("separator", ",;")
def test_no_field_of_a_csv_is_a_formula(formula, separator):
    for text in spreadsheets.render(awkward(formula)).values():
        fields = [field for row in csv.reader(text.splitlines(), delimiter=separator) for field in row]
        assert not [field for field in fields if field.lstrip().startswith(tuple("=+-@"))]
