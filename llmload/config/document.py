"""YAML or JSON text to values that know where they were written, and the problems that point there.

Only the parser's events are used, so no tag can run code. `yaml.compose` won't do: it refuses an anchor that is
defined again, and does not tell `!!str 1` from `1`.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

import yaml

from llmload.errors import UsageError
from llmload.secrets import redact

MAX_BYTES = 256 * 1024  # of a file, and of what its aliases expand to
MAX_DEPTH = 32
_LIMIT = f"{MAX_BYTES // 1024} KiB"
_NODE_BYTES = 8  # charged for each value, so that empty ones count too
_MAX_SHOWN = 40  # problems
_SURROGATE_PAIR = r"(?<!\\)\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})"
_COMMON_MISTAKES = (
    (r"^ *\t(?![\t ]*[\"\]}])", "YAML can't be indented with tabs; use spaces"),
    (r"^```", "this is a Markdown code fence; remove it"),
    (r"^\s*/[/*]", "neither YAML nor JSON has // comments; start a comment with #"),
    (r"\xa0", "there is a no-break space on this line or just above; type an ordinary one"),
)


class SourceValue(str):
    """A key or a value as it was typed, and where. Its setting's type decides what `no` or `1.10` means, not YAML."""

    origin: str  # "file:line", or the flag
    folder: Path  # that a path is relative to
    bare: bool  # not in quotes

    def __new__(cls, text: str, origin: str = "", folder: Path = Path(), bare: bool = True) -> Self:
        value = super().__new__(cls, text)
        value.origin, value.folder, value.bare = origin, folder, bare
        return value


def origin_of(value: object, otherwise: str = "") -> str:
    return value.origin if isinstance(value, SourceValue) else otherwise


class Problem(NamedTuple):
    origin: str  # "file:line", or the flag
    key: str
    text: str  # what is wrong, and what to write
    flag_advice: str = ""  # how the text goes on where Locust's flags can be given, as in "or give -u"
    setting: str = ""  # the one to change, where `key` is a whole section

    def __str__(self) -> str:
        text = f"{self.text}, {self.flag_advice}" if self.flag_advice else self.text
        return ": ".join(part for part in (self.origin, self.key, text) if part)


class SettingsError(UsageError):
    def __init__(self, *problems: Problem) -> None:
        self.problems = list(dict.fromkeys(problems))
        lines = [str(problem) for problem in self.problems[:_MAX_SHOWN]]
        if len(self.problems) > _MAX_SHOWN:
            lines.append(f"... and {len(self.problems) - _MAX_SHOWN} more")
        super().__init__(redact("\n".join(lines)))


def read_file(path: Path) -> tuple[Any, list[Problem]]:
    """The value, and the problems that left the rest readable. Raises OSError, or SettingsError for any other."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise SettingsError(Problem(str(path), "", f"a scenario is at most {_LIMIT}; data belongs in workload.dataset"))
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SettingsError(Problem(f"{path}:{line}", "", "this is not UTF-8 text; save the file as UTF-8")) from None
    return _Reader(text, str(path), path.absolute().parent, numbered=True).read()


def read_flag(text: str, origin: str) -> tuple[Any, list[Problem]]:
    return _Reader(text, origin, Path(), numbered=False).read() if text.strip() else (SourceValue("", origin), [])


class _Reader:
    def __init__(self, text: str, source: str, folder: Path, *, numbered: bool) -> None:
        # JSON writes a character past U+FFFF as two escapes, which YAML refuses.
        if text.lstrip().startswith("{"):
            text = re.sub(_SURROGATE_PAIR, lambda pair: json.loads(f'"{pair[0]}"'), text)
        self.text, self.source, self.folder, self.numbered = text, source, folder, numbered
        self.events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.problems: list[Problem] = []
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its height
        self.size = 0
        self.depths: list[int] = []  # that each value so far reaches

    def read(self) -> tuple[Any, list[Problem]]:
        try:
            roots = [self._node(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent)]
        except yaml.MarkedYAMLError as error:
            self._fail(self._at(error.problem_mark), self._explain(error))
        except (yaml.YAMLError, UnicodeError):
            self._fail(self.source, "this holds control characters; save it as plain UTF-8 text")
        roots = [root for root in roots if root is not None]
        if len(roots) > 1:
            self._fail(self.source, "`---` starts a second document; keep one scenario in a file")
        return roots[0] if roots else None, self.problems

    def _fail(self, at: str, text: str) -> NoReturn:
        raise SettingsError(*self.problems, Problem(at, "", text))

    def _at(self, mark: Any) -> str:
        return f"{self.source}:{mark.line + 1}" if self.numbered and mark else self.source

    def _explain(self, error: yaml.MarkedYAMLError) -> str:
        mark = error.problem_mark
        nearby = "\n".join(self.text.splitlines()[: mark.line + 1][-3:]) if mark else ""
        for pattern, cause in _COMMON_MISTAKES:
            if re.search(pattern, nearby, re.MULTILINE):
                return cause
        context = f" {error.context} that starts at {self._at(error.context_mark)}" if error.context_mark else ""
        fix = "check the indentation and brackets, and put text that holds : { } [ ] # or ${NAME} in quotes"
        return f"not valid YAML: {error.problem}{context}; {fix}"

    def _count(self, size: int, depth: int, at: str) -> None:
        self.size += size
        self.depths.append(depth)
        if depth > MAX_DEPTH:
            self._fail(at, f"values are nested more than {MAX_DEPTH} deep; flatten them")
        if self.size > MAX_BYTES:
            self._fail(at, f"with its aliases written out, this is over the limit of {_LIMIT}")

    def _node(self, event: Any, depth: int) -> Any:
        at = self._at(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                self._fail(at, f"*{event.anchor} needs a finished &{event.anchor} above it")
            value, size, height = self.anchors[event.anchor]
            self._count(size, depth + height, at)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._fail(at, f"YAML tags such as {event.tag} are not read; write a plain value")
        size_before, values_before = self.size, len(self.depths)
        self._count(_NODE_BYTES + len(getattr(event, "value", "")), depth, at)
        if isinstance(event, yaml.ScalarEvent):
            bare = not event.style and not event.tag
            empty = bare and event.value in ("", "~", "null", "Null", "NULL")
            value = None if empty else SourceValue(event.value, at, self.folder, bare)
        else:
            items = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                items.append(self._node(inner, depth + 1))
            value = items if isinstance(event, yaml.SequenceStartEvent) else self._mapping(items, at)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.size - size_before, max(self.depths[values_before:]) - depth)
        return value

    def _mapping(self, items: list[Any], at: str) -> dict[str, Any]:
        own: dict[str, Any] = {}
        first: dict[str, str] = {}
        merged: dict[str, Any] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key, SourceValue):
                fix = "put a value that starts with { or [ in quotes"
                self.problems.append(Problem(at, "", f"a key must be text; {fix}"))
            elif key == "<<" and key.bare:
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        self._fail(key.origin, "<< takes a mapping, such as *name")
                    merged = other | merged
            elif key in own:
                self.problems.append(Problem(key.origin, key, f"repeated key, first at {first[key]}; keep one of them"))
            else:
                own[key], first[key] = value, key.origin
        return {key: value for key, value in merged.items() if key not in own} | own
