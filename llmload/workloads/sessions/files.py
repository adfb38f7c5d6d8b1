"""The sessions in a file or a folder. They are read whole, since a session's calls may lie anywhere in its file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from llmload.errors import UsageError
from llmload.model.author import Scene
from llmload.model.data_format import Layout, UnusableRow
from llmload.model.session import Session, SessionCall
from llmload.model.units import TimeUnit
from llmload.wording import counted
from llmload.workloads.data.account import Account
from llmload.workloads.data.files import file_version, visible_files
from llmload.workloads.data.parsing import SEE_THE_MANUAL, Columns, RowParser, formats_of, layout_of
from llmload.workloads.data.rows import either
from llmload.workloads.sessions.linking import link

_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet"}
_MOST_CALLS = 2_000_000
_MOST_UNUSABLE_ROWS = 100_000  # of a file, before its first usable one
_LOG_COLUMNS = ("sessionId", "isSnapshotUpdate", "payload")
_IS_LOG = "a row of an agent's own log, which `llmload sessions` turns into a trace"


class _Found(NamedTuple):
    sessions: list[Session]
    problems: list[str]
    description: str  # or, if there is no session, advice


_last_read: dict[object, _Found] = {}  # so that later cells need not read them again


def read_sessions(
    scene: Scene, path: Path, *, columns: Columns | None = None, time_unit: TimeUnit | None = None
) -> Sequence[Session]:
    """In the order of their files and starts. It refuses a path that has none, and reports what it skipped."""
    layout = layout_of(columns, time_unit)
    return scene.keep((read_sessions, path, layout), lambda: _checked(scene, path, layout))


def _checked(scene: Scene, path: Path, layout: Layout) -> list[Session]:
    files = _files(path)
    key = (tuple(scene.data_formats), layout, *((file, file_version(file)) for file in files))
    if key not in _last_read:
        found = _Reader(scene, layout).read(files, path)
        _last_read.clear()
        _last_read[key] = found
    sessions, problems, description = _last_read[key]
    if not sessions:
        why = "; ".join(problems) or ("it is empty" if files else f"it has no {either(sorted(_SUFFIXES))} file")
        raise UsageError(f"{path} has no usable session: {why}. {description}")
    scene.note("data_read", f"{path.name}: {description}")
    if problems:
        scene.note("skipped_rows", f"{path.name}: {'; '.join(problems)}.")
    return sessions


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for file in visible_files(path) if _SUFFIXES & {*map(str.lower, file.suffixes)}]


def _identity(call: SessionCall) -> object:
    return call.conversation, call.sent_s, call.ended_s, call.input_tokens, call.output_tokens


class _Reader:
    def __init__(self, scene: Scene, layout: Layout) -> None:
        self._scene = scene
        formats = formats_of(SessionCall, scene.data_formats, layout)
        unknown = f"not a row of {either([each.name for each in formats])}"
        self._parser = RowParser(formats, layout, unknown, [(column, _IS_LOG) for column in _LOG_COLUMNS])
        self._account = Account()
        self._unreadable: list[str] = []
        self._calls = 0

    def read(self, files: Sequence[Path], path: Path) -> _Found:
        sessions, account = [], self._account
        for file in files:
            for calls in self._recordings(file, f" of {file.relative_to(path)}" if len(files) > 1 else ""):
                for session in link(calls):
                    sessions.append(session)
                    self._scene.pause()
        self._parser.check_columns(path, has_usable_rows=bool(sessions))
        problems = []
        if account.skipped:
            problems.append(f"skipped {account.skipped.total()} of its {account.rows} rows: {account.reasons()}")
        if self._unreadable:
            problems.append(f"{counted(len(self._unreadable), 'file')} could not be read whole: {self._unreadable[0]}")
        if sessions:
            return _Found(sessions, problems, account.describe(whole=True))
        return _Found([], problems, self._parser.advice() if account.skipped else SEE_THE_MANUAL)

    def _recordings(self, file: Path, where: str) -> Iterator[list[SessionCall]]:
        """A row that holds a list of calls is a recording of its own. The other rows of a file make one together."""
        single: dict[object, SessionCall] = {}
        rows_before, usable = self._account.rows, False
        try:
            for row in self._parser.read(file):
                self._scene.pause()
                if (value := row.value) is None:
                    continue
                if not isinstance(value, UnusableRow):
                    usable = True
                    self._calls += len(value) if isinstance(value, list) else 1
                    if self._calls > _MOST_CALLS:
                        raise UsageError(f"{file} goes past {_MOST_CALLS:,} calls in all, which is the limit")
                    if isinstance(value, list):
                        yield value
                    elif single.setdefault(_identity(value), value) is not value:
                        value = UnusableRow("the same call again")
                self._account.add(row._replace(place=row.place + where, value=value))
                if not usable and self._account.rows - rows_before > _MOST_UNUSABLE_ROWS:
                    break
        except UsageError as error:
            self._unreadable.append(str(error))
        yield list(single.values())
