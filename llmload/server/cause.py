"""Why a server ended, from its log."""

import itertools
import re

MAX_CHARACTERS = 600

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# "(EngineCore pid=7) ERROR 12-25 04:00:00 [core.py:42] ", in which either half may be missing.
_PREFIX = re.compile(r"(?:\([\w-]+ pid=\d+\) ?)*(?:(?P<level>[A-Z]{4,8}) [\d-]+ [\d:.]+ \[[^\]]*\] ?)?")
_EXCEPTION = re.compile(r"(?:\w+\.)*(?P<text>\w*(?:Error|Exception)\b(?::.*)?)$")
_POINTER = re.compile(r"root cause|EngineDeadError|initialization failed")
_COMPLAINT = re.compile(r"\b(error|failed|fatal|died)\b", re.IGNORECASE)


def last_line(log: str) -> str:
    lines = _lines(log)
    return lines[-1].strip()[:MAX_CHARACTERS] if lines else "its log is empty"


def find_cause(log: str) -> str:
    """vLLM ends with "See root cause above": the cause is the last exception before the first such pointer."""
    lines = _lines(log)
    exceptions = [_with_details(lines, index) for index, line in enumerate(lines) if _EXCEPTION.match(line)]
    if causes := list(itertools.takewhile(lambda text: not _POINTER.search(text), exceptions)):
        return causes[-1][:MAX_CHARACTERS]
    # Other servers say it first, and then that they give up. Older lines are likely to be about something else.
    recent = [line for line in lines if not line[0].isspace()][-20:]
    complaints = [line for line in recent if _COMPLAINT.search(line)]
    return complaints[0][:MAX_CHARACTERS] if complaints else last_line(log)


def _lines(log: str) -> list[str]:
    """Without prefixes, and without warnings: vLLM logs whole tracebacks of things that it then does without."""
    lines = []
    for line in _COLOUR.sub("", log).splitlines():
        prefix = _PREFIX.match(line)
        if prefix and prefix["level"] not in ("WARNING", "DEBUG") and line[prefix.end() :].strip():
            lines.append(line[prefix.end() :].rstrip())
    return lines


def _with_details(lines: list[str], index: int) -> str:
    """Pydantic's first line only counts the errors. Each follows, and ends with a link."""
    text = _EXCEPTION.sub(r"\g<text>", lines[index])
    if not (count := re.search(r"(\d+) validation error", text)):
        return text
    errors = re.split(r"For further information visit \S+", " ".join(lines[index + 1 :]))[: int(count[1])]
    return f"{text}: " + "; ".join(" ".join(error.partition(" [type=")[0].split()) for error in errors)
