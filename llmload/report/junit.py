"""junit.xml: a suite for the run and for each cell, with a case for each of its checks."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from llmload.errors import Exit
from llmload.model.report import Check, Report
from llmload.model.sections import Finding
from llmload.report.summary import cell_title
from llmload.report.text import printable

_TAGS = {"fail": "failure", "void": "error"}


def render(report: Report) -> str:
    name = report.run.name + (" (simulated)" if report.run.simulated else "")
    root = Element("testsuites", name=printable(name))
    # A search fails some cells on purpose. They must not turn red a build that the exit code leaves green.
    probing = bool(report.run.scenario.get("search")) and report.exit_code == Exit.OK
    for cell in report.cells:
        title = f"{name}: {cell_title(cell, report)}"
        suite = _suite(root, title, cell.checks, cell.findings, probing=probing)
        suite.set("time", f"{cell.end_s - cell.start_s:.3f}")
    whole = Check(
        "the run passed",
        "pass" if report.exit_code == Exit.OK else "fail" if report.exit_code == Exit.FAILED else "void",
        report.verdict,
    )
    _suite(root, name, [*report.checks, whole], report.findings, probing=False)
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(root: Element, name: str, checks: Sequence[Check], findings: Sequence[Finding], *, probing: bool) -> Element:
    suite = SubElement(root, "testsuite", name=printable(name))
    for check in checks:
        case = SubElement(suite, "testcase", classname=printable(name), name=printable(check.rule))
        text = printable(check.text)
        if check.outcome == "pass":
            SubElement(case, "system-out").text = text
        else:
            SubElement(case, "skipped" if probing else _TAGS[check.outcome], message=text).text = text
    if findings:
        SubElement(suite, "system-out").text = "\n".join(printable(f"{f.severity}: {f.text}") for f in findings)
    _count(suite)
    return suite


def _count(element: Element) -> None:
    for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        element.set(total, str(len(element.findall(f".//{tag}"))))
