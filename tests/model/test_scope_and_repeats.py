import pytest
from reports import cell

from llmload.hooks import Finding, Repeats, Scope


@pytest.mark.parametrize(
    ("text", "kind", "name", "is_share"),
    [
        ("", "cell", "", False),
        ("build", "build", "", False),
        ("round.2", "round", "2", False),
        ("model.qwen-2.5", "model", "qwen-2.5", True),
    ],
)
def test_a_scope_has_a_kind_and_a_name_and_is_still_its_text(text, kind, name, is_share):
    scope = Scope(text)
    assert (scope.kind, scope.name, scope.is_traffic_share) == (kind, name, is_share)
    assert {scope: 1}[text] == 1
    assert scope.path("ttft_s.p50") == f"{text}.ttft_s.p50".lstrip(".")


def test_a_mean_needs_a_sound_figure_from_every_repeat():
    void = Finding("late", "invalid", "Late.", ("ttft_s",))
    cells = [
        cell("a", {"output_tok_s": 10.0, "rare": 1.0}, findings=[void]),
        cell("b"),
        cell("a", {"output_tok_s": 20.0}),
        cell("a", {"output_tok_s": 90.0}, spoiled_by="an outage"),
    ]
    repeats = Repeats.by_name(cells)["a"]
    assert (len(repeats), repeats.flaws) == (3, ["an outage"])
    assert [repeats.whole.mean(path) for path in ("output_tok_s", "ttft_s.p99", "rare")] == [15, None, None]
    assert Repeats().mean("output_tok_s") is None
