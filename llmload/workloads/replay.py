"""A production trace, at its own timestamps."""

import math
from collections.abc import Iterator
from itertools import count

from llmload.model.author import Author, Scene
from llmload.model.units import File, Number, PositiveCount, PositiveSeconds, Seconds, Settings
from llmload.model.workload import Script, Workload
from llmload.workloads.data.dataset import Dataset
from llmload.workloads.data.traces import Arrival, open_trace
from llmload.workloads.history import History
from llmload.workloads.lengths import Output, fit, require_context


class Window(Settings, frozen=True, rename={"start": "from", "end": "to"}):
    """In the trace's own time, from its first request."""

    start: Seconds = 0.0
    end: PositiveSeconds | None = None

    def __post_init__(self) -> None:
        if self.end is not None and self.end <= self.start:
            raise ValueError("the window is empty; `to` counts from the trace's start, so put it after `from`")


class Replay(Workload, frozen=True, kw_only=True):
    kind = "replay"

    dataset: File
    window: Window = Window()
    speedup: Number = 1.0
    block_tokens: PositiveCount = 512

    def plays_rows(self) -> bool:
        return True

    def prepare(self, scene: Scene) -> None:
        require_context(scene, self.label, {"template": scene.vocabulary.user_overhead, "input": 1, "output": 1})
        self._trace(scene).survey(scene)

    def schedule(self, scene: Scene) -> Iterator[float]:
        trace = self._trace(scene)
        for number in count():
            if (arrival := trace.get(scene, number)) is None:
                return
            yield arrival.t_s / self.speedup

    def conversation(self, author: Author) -> Script:
        arrival = self._trace(author.scene).get(author.scene, author.number)
        if arrival is None:
            return
        history = History(author)
        tokens, output = fit(author, arrival.input_tokens, Output(arrival.output_tokens), least=history.tokens + 1)
        tokens -= history.tokens
        # The template pushes every block along by the same few tokens, which the last block then lacks.
        parts, left = [author.text(1)], tokens - 1
        for block in arrival.blocks:
            author.scene.pause()
            size = min(left, self.block_tokens)
            parts.append(author.shared_words(f"block {block}", size))
            if not (left := left - size):
                break
        history.add("user", "".join(parts) + author.words(left), tokens)
        yield history.turn(output)

    def _trace(self, scene: Scene) -> Dataset[Arrival]:
        which = (self.dataset, self.window.start, self.window.end or math.inf, self.block_tokens)
        return scene.keep(("trace", which), lambda: open_trace(*which))
