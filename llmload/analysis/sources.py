"""What each metric is computed from, and so what a doubt reaches."""

from collections.abc import Iterable

from llmload.model import paths
from llmload.model.metric_index import ANY_COLUMN
from llmload.model.sections import Metric

LOAD, GAPS, SAMPLES = "load", "gaps", "samples"
EVERYTHING = "records"

_TIMED = ("start_s", "ttft_s", "answer_s", "tpot_s", "e2e_s", "elapsed_s", "queue_s", GAPS)


def qualified(name: str, plugin: str) -> str:
    """A plugin's samples are its own, and the core's stand for everyone's."""
    return f"{SAMPLES}.{plugin}" if name == SAMPLES and plugin else name


class Sources:
    def __init__(self) -> None:
        self._of: dict[str, set[str]] = {name: {LOAD} for name in _TIMED}

    def declare(self, metric: Metric, plugin: str = "") -> None:
        self.add(metric.name, (LOAD, ANY_COLUMN) if metric.sources is None else metric.sources, plugin)

    def add(self, name: str, sources: Iterable[str], plugin: str) -> None:
        self._of.setdefault(name, set()).update(qualified(source, plugin) for source in sources)

    def reach(self, names: Iterable[str]) -> set[str]:
        """Those names, and every metric that rests on one of them, however indirectly."""
        reached = newest = set(names)
        if EVERYTHING in reached:
            return set(self._of)
        every_source = set().union(*self._of.values())
        while newest:
            doubted = set(paths.covered(newest, every_source))
            newest = {name for name, sources in self._of.items() if sources & doubted} - reached
            reached = reached | newest
        return reached
