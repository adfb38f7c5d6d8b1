"""What is wrong with settings, as data until it is shown."""

from typing import NamedTuple

from llmload.errors import UsageError
from llmload.secrets import redact

_MAX_SHOWN = 40


class Problem(NamedTuple):
    origin: str  # "file:line", or the flag
    key: str
    text: str  # what is wrong, and what to write

    def __str__(self) -> str:
        return ": ".join(part for part in self if part)


class SettingsError(UsageError):
    def __init__(self, *problems: Problem) -> None:
        self.problems = list(dict.fromkeys(problems))
        lines = [str(problem) for problem in self.problems[:_MAX_SHOWN]]
        if len(self.problems) > _MAX_SHOWN:
            lines.append(f"... and {len(self.problems) - _MAX_SHOWN} more")
        super().__init__(redact("\n".join(lines)))
