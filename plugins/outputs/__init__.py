"""The files that other programs read: summary.json, junit.xml and the CSV files."""

from llmload.hooks import Declaration, Output, hookimpl

from . import junit, spreadsheets, summary


@hookimpl
def declare() -> Declaration:
    # The small files come first, so that a disk that is nearly full still gets the answer.
    outputs = [Output("summary", summary.render), Output("junit", junit.render), Output("csv", spreadsheets.render)]
    return Declaration(outputs=outputs)
