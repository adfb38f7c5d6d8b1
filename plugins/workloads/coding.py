"""A coding agent at work for one person."""

from itertools import count

from llmload.hooks import (
    Author,
    Distribution,
    History,
    OutputLength,
    Pause,
    PositiveCount,
    Scene,
    Script,
    Tokens,
    UsageError,
    WorkloadWithOutputLength,
)

from . import tools
from .lengths import around
from .source_code import measure_snippets, write_code

_FULL_CONTEXT = 64 * 1024  # the default lengths are for this, and shrink with a smaller one
_LARGEST_CONTEXT = 128 * 1024
_COMPACT_SHARE = 0.8
_SUMMARY_REQUEST_TOKENS = 32
_CALL_SLACK_TOKENS = 256  # a call, the frame of its result, and a reply that is longer when it is sent back


class _Sizes:
    """The workload's lengths, with defaults that suit the server's context."""

    def __init__(self, given: "Coding", scene: Scene) -> None:
        context = scene.context_tokens or _LARGEST_CONTEXT
        unit = min(context, _FULL_CONTEXT) // 64 or 1
        self.system = given.system_tokens or 8 * unit
        self.repo = given.repo_tokens or around(8 * unit)
        self.result = given.result_tokens or around(unit)
        self.summary = given.summary_tokens or 2 * unit
        # What a compaction needs above the last turn before it.
        self.spare = _CALL_SLACK_TOKENS + _SUMMARY_REQUEST_TOKENS + self.summary
        usual = int(_COMPACT_SHARE * min(context, _LARGEST_CONTEXT))
        self.compact_at = given.compact_at or min(usual, context - self.spare)


class Coding(WorkloadWithOutputLength, frozen=True, kw_only=True):
    kind = "coding"

    system_tokens: PositiveCount | None = None
    repo_tokens: Tokens | None = None
    request_tokens: Tokens = around(64)
    result_tokens: Tokens | None = None
    summary_tokens: PositiveCount | None = None
    compact_at: PositiveCount | None = None
    tasks: Tokens = Distribution(2, 8, "uniform")
    steps: Tokens = around(8)
    tool_time: Pause = around(1)
    think_time: Pause = around(30)

    def uses_tools(self) -> bool:
        return True

    def prepare(self, scene: Scene) -> None:
        sizes = _Sizes(self, scene)
        measure_snippets(scene)
        opening = {
            "system_tokens and tools": self._new_history(Author(scene, self.label, -1), sizes).tokens,
            "repo_tokens": sizes.repo.planned_tokens,
            "request_tokens": self.request_tokens.planned_tokens,
            "output": self.output_distribution.planned_tokens,
        }
        self.require_context(scene, {**opening, "room to compact": sizes.spare})
        self.require_context(scene, {"compact_at": sizes.compact_at, "room to compact": sizes.spare})
        compacted = sum(opening.values()) - opening["repo_tokens"] + sizes.summary + sizes.result.planned_tokens
        if (least := max(sum(opening.values()), compacted)) > sizes.compact_at:
            raise UsageError(
                f"workload {self.label} would compact at {sizes.compact_at} tokens, but one step takes {least} even "
                f"when the history is new (the server's context is {scene.context_tokens or 'unknown'}); "
                "raise compact_at, or lower system_tokens, repo_tokens, result_tokens or summary_tokens"
            )
        if not scene.parses_tools:
            scene.note("scripted_calls", f"{self.label}: the server parses no tool calls, so all calls were scripted.")
        chosen = (self.system_tokens, self.repo_tokens, self.result_tokens, self.summary_tokens)
        if not all(chosen) and (scene.context_tokens or _FULL_CONTEXT) < _FULL_CONTEXT:
            scene.note(
                "scaled_down",
                f"{self.label}: default lengths were scaled to the context of {scene.context_tokens} tokens: "
                f"system_tokens {sizes.system}, repo_tokens {sizes.repo.planned_tokens}, "
                f"result_tokens {sizes.result.planned_tokens}, summary_tokens {sizes.summary}.",
            )

    def conversation(self, author: Author) -> Script:
        rng, sizes = author.rng, _Sizes(self, author.scene)
        history = self._new_history(author, sizes)
        planned_output = OutputLength(self.output_distribution.planned_tokens)
        repo, _ = history.fit(sizes.repo.draw_tokens(rng), planned_output, spare=sizes.spare)
        history.add("user", write_code(author, repo), repo)
        calls = (tools.scripted_call(author, number, tool=number) for number in count(1))
        for task in range(1, self.tasks.draw_tokens(rng) + 1):
            steps = count(1)
            for steps_left in reversed(range(self.steps.draw_tokens(rng))):
                is_result = "tool_calls" in history.messages[-1]
                tokens = (sizes.result if is_result else self.request_tokens).draw_tokens(rng)
                output = self.draw_output(rng)

                has_replied = history.messages[-1]["role"] == "assistant"
                if has_replied and history.tokens + tokens + output.tokens > sizes.compact_at:
                    summary = OutputLength(sizes.summary, output.forced)
                    _add_message(history, author.text(_SUMMARY_REQUEST_TOKENS), _SUMMARY_REQUEST_TOKENS)
                    if history.is_full(summary):
                        return
                    written = yield history.turn(summary, tags={"task": task, "step": next(steps), "compaction": 1.0})
                    history = self._new_history(author, sizes)
                    history.add_reply(written, summary, role="user")

                # Like an agent with a long tool result, shorten the message so that a compaction could still follow.
                tokens, output = history.fit(tokens, output, spare=sizes.spare)
                _add_message(history, write_code(author, tokens) if is_result else author.text(tokens), tokens)
                tags: dict[str, str | float] = {"task": task, "step": next(steps)}
                if not steps_left:
                    tags["task_end"] = 1.0
                reply = yield from history.send(output, self.tool_time if steps_left else self.think_time, tags)
                if reply is None:
                    return
                history.add_reply(reply, output, call=next(calls) if steps_left else None)

    def _new_history(self, author: Author, sizes: _Sizes) -> History:
        """The system prompt and the tools, which the server counts once for all sessions."""
        history = History(author, tools.marked(tools.CODING_TOOLS, author.shared_text("tools", 4)))
        history.add("system", author.shared_text("system", sizes.system), sizes.system)

        def measure() -> tuple[int, int]:
            history.add("user", author.scene.vocabulary.opener, 1)
            history.recount()
            history.messages.pop()
            return history.tokens - 1, history.doubt

        history.tokens, history.doubt = author.scene.keep(("opening", sizes.system), measure)
        return history


def _add_message(history: History, text: str, tokens: int) -> None:
    if calls := history.messages[-1].get("tool_calls"):
        history.add("tool", text, tokens, tool_call_id=calls[0]["id"])
    else:
        history.add("user", text, tokens)
