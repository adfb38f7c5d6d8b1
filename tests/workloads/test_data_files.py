import contextlib
import csv
import gzip
import io
import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strict_server import StrictServer, workload

from llmload.hooks import DataRow, Dialogue, TraceWindow, UnusableRow, UsageError, open_dataset, open_trace
from llmload.workloads.data import dataset, readers
from llmload.workloads.data.rows import read_rows

PROMPTS = ["00123", 'café, "thé"; 茶\u2028!']
ROWS = [{"prompt": prompt} for prompt in PROMPTS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
QUOTED = '"café, ""thé""; 茶\u2028!"'
FORMS = {
    "json lines": LINES,
    "blank lines": "\n\n" + LINES.replace("\n", "\n \n"),
    "array": json.dumps(ROWS),
    "indented array": "\n" + json.dumps(ROWS, indent=2),
    "array of strings": json.dumps(PROMPTS),
    "indented objects": "".join(json.dumps(row, indent=1) for row in ROWS),
    "indented objects with trailing spaces": "".join(json.dumps(row, indent=1) for row in ROWS).replace("\n", " \n"),
    "objects broken after a bracket": "".join(f'{{"turns": [\n{json.dumps(prompt)}\n]}}\n' for prompt in PROMPTS),
    "plain": "\n\n".join(PROMPTS),
    "csv": f"id,prompt\n1,00123\n\n2,{QUOTED}\n",
    "csv in another order and case": f" PROMPT ,Id\n00123,1\n{QUOTED},2",
    "csv with semicolons and a title": f"Prompts, March\n\nid;prompt\n1;00123\n;\n2;{QUOTED}\n",
    "csv of one column": f"prompt\n00123\n{QUOTED}\n",
}
SAVED = {
    "as is": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32, big-endian": lambda text: ("\ufeff" + text).encode("utf-32-be"),
    "gzip and bom": lambda text: gzip.compress(text.encode("utf-8-sig"), mtime=0),
}


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """Each file gets a folder of its own, since an open file is kept by its path."""

    def write(data, name="data"):
        path = tmp_path_factory.mktemp("data") / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


def first_prompt(dialogue):
    return dialogue.exchanges[0].prompt[0]["content"]


def prompts(path, server=None):
    scene = (server or StrictServer()).scene
    rows = open_dataset(scene, path, Dialogue)
    rows.check(scene)
    return [first_prompt(rows.get(scene, number)) for number in range(rows.size)]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FORMS)
def test_the_format_is_found_from_the_content(write, form, saved):
    server = StrictServer()
    assert prompts(write(SAVED[saved](FORMS[form])), server) == PROMPTS
    assert [*server.notes] == ["data_read"]


@pytest.mark.parametrize("value", [4808, 4808.0, " 4808 ", "4808.00", "4,808", "4 808", "4.808E+03"])
def test_whole_numbers_as_spreadsheets_write_them(value):
    assert DataRow({"it": value}).whole_number("it") == 4808


@pytest.mark.parametrize("value", ["4.808", "4.000", "48,08", -1, 1.5, True, None, "", "nan", "1e999", 10**7])
def test_other_numbers_are_not_guessed(value):
    with pytest.raises(UnusableRow, match="not a whole number"):
        DataRow({"it": value}).whole_number("it")


def test_plain_prompts_may_look_like_other_formats(write):
    lines = ["[INST] hello", "Write a prompt, a long one", "prompt", '{"a": 1} means what?', "# title"]
    lines += ["Define token, prompt, context", "Thanks, that helps"]
    assert prompts(write("\n".join(lines))) == lines


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (b"", "a", "it is empty"),
        (b"[]", "a", "it is empty"),
        (b"PAR1\x15", "a", "Parquet"),
        (b"PK\x03\x04", "a", "zip"),
        ("hello".encode("utf-16-le"), "a", "not text"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "a", "git lfs pull"),
        (b"<!DOCTYPE html>\n<p>Not found", "a", "not JSON"),
        (b"question,answer\na,b\n", "a.csv", "columns: {prompt: question, reply: answer}"),
        (b"{'prompt': 'a'}\n", "a", "not valid JSON"),
        (gzip.compress(LINES.encode(), mtime=0)[:-12], "a", "is whole"),
        (b"TIMESTAMP,ContextTokens,GeneratedTokens\n1,2,3\n", "a", "kind: replay"),
        (b"[" * 100_000, "a", "not valid JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_with_no_usable_row_is_refused_each_time(write, data, name, message):
    path = write(data, name)
    for _ in range(2):
        with pytest.raises(UsageError, match=message):
            workload("chat", dataset=str(path)).prepare(StrictServer().scene)


def test_a_long_file_of_another_kind_is_refused_without_being_read_through(write, monkeypatch):
    monkeypatch.setattr(dataset, "_MAX_UNUSABLE_ROWS", 5)
    with pytest.raises(UsageError, match=r"no usable row in its first 5: no `conversations`.*\(5, first at line 1\)"):
        prompts(write('{"question": "a"}\n' * 100))


@pytest.mark.parametrize(
    ("start", "filler", "reason"),
    [
        ("", "\n", "over 1000 lines with no row"),
        ("prompt\n", "\n", "over 1000 lines with no row"),
        ("", "x", "over 400000 characters with no row"),
        ("[[", " ", "longer than 100000 characters"),
        ('[{"a": 1}', " ", "over 400000 characters with no row"),
    ],
    ids=["blank lines", "blank CSV", "one line", "one item", "between items"],
)
def test_a_small_gzip_of_nothing_is_not_read_through(write, monkeypatch, start, filler, reason):
    monkeypatch.setattr(readers, "MAX_ROW_CHARS", 100_000)
    monkeypatch.setattr(readers, "_SPARE_LINES", 1000)
    gigabyte = gzip.compress(filler.encode() * 2**20) * 1024
    with pytest.raises(UsageError, match=reason):
        prompts(write(gzip.compress(start.encode()) + gigabyte))


def test_endless_unusable_rows_after_a_usable_one_end_the_file(write, monkeypatch):
    monkeypatch.setattr(dataset, "_MAX_UNUSABLE_ROWS", 5)
    server = StrictServer()
    assert prompts(write('{"prompt": "a"}\n' + "{}\n" * 100 + '{"prompt": "b"}'), server) == ["a"]
    assert "5 unusable rows one after another, so the file ends there" in server.notes["skipped_rows"]


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path, message in [(tmp_path / "none", "No such file"), (tmp_path, "not a file")]:
        with pytest.raises(UsageError, match=message):
            prompts(path)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b'{"prompt": "a"}\n{"prompt": \n{"prompt": "b"}', "not valid JSON (1, first at line 2)"),
        (b'Title\n{"prompt": "a"}\n{"prompt": "b"}', "not valid JSON (1, first at line 1)"),
        (b'["a", "b", {"prom', "the file ends there (1, first at item 3)"),
        (b'["a", "b"', "cut off"),
        (b'["a", "b"]\n["c"]', "more follows"),
        (b"a\ncaf\xe9\nb", "not UTF-8"),
        (b"id,prompt\n1,a\n2,x, y\n3,b", "more cells"),
        (b'id,prompt\n1,a\n2,b\n3,"c\n4,d\n', "not closed at the end of its cell (1, first at line 4)"),
        (b"a\n" + b"x" * 300_000 + b"\nb", "longer than 100000"),
        (b'["a", "b", "' + b"x" * 300_000 + b'"]', "longer than 100000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_damage_is_explained_and_the_rest_is_played(write, monkeypatch, data, reason):
    monkeypatch.setattr(readers, "MAX_ROW_CHARS", 100_000)
    server = StrictServer()
    assert prompts(write(data), server) == ["a", "b"]
    assert reason in server.notes["skipped_rows"]


def test_a_large_file_is_read_in_bounded_memory_in_any_order(write, monkeypatch):
    monkeypatch.setattr(dataset, "_HELD_CHARS", 100_000)
    path = write(json.dumps([{"prompt": f"{n} {'x' * 9000}"} for n in range(1000)] + [{}]))
    server = StrictServer()
    rows = open_dataset(server.scene, path, Dialogue)
    tracemalloc.start()
    rows.check(server.scene)
    assert (rows.size, [*server.notes]) == (None, ["data_read"])
    assert "read the first 11 rows" in server.notes["data_read"]
    for number in (3, 500, 498, 999, 0, 700):
        assert first_prompt(rows.get(server.scene, number)).startswith(f"{number} ")
    assert rows.get(server.scene, 1000) is None
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    assert "skipped 1 of the first 1001 rows" in server.notes["skipped_rows"]


def test_an_edited_file_is_read_again(write):
    path = write("a")
    assert prompts(path) == ["a"]
    path.write_text("b\nc")
    assert prompts(path) == ["b", "c"]


KEYS = (
    "conversations messages turns prompt from role value content text tools tool_calls tool_call_id id function name "
)
KEYS += "arguments system output_tokens timestamp input_length output_length hash_ids"
TEXTS = st.sampled_from(["user", "gpt", "system", "tool", "{}", "", "a", "\ud800", "2024-01-01 00:00"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=12,
)
CALLS = st.sampled_from("xy").map(lambda id: [{"id": id, "function": {"name": "f", "arguments": "{}"}}])
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "system", "tool"]), "content": st.sampled_from(["a", "", None])},
    optional={"tool_calls": CALLS, "tool_call_id": st.sampled_from("xy")},
)


@given(VALUES, st.fixed_dictionaries(dict.fromkeys(["timestamp", "input_length", "output_length", "hash_ids"], VALUES)))
def test_any_value_is_a_row_that_can_be_sent_or_is_unusable(write, value, arrival):
    scene = StrictServer().scene
    if dialogue := open_dataset(scene, write(json.dumps([{}, value])), Dialogue).get(scene, 0):
        assert msgspec.json.encode(vars(dialogue))
    if request := open_trace(scene, write(json.dumps([arrival])), TraceWindow()).get(scene, 0):
        assert request.output_tokens > 0


@given(messages=st.lists(MESSAGES, max_size=9), keep=st.booleans())
def test_any_order_of_messages_suits_a_strict_template(write, messages, keep):
    path = write(json.dumps({"messages": [*messages, {"role": "user", "content": "a"}]}))
    assert StrictServer().play(workload("chat", dataset=str(path), keep_replies=keep))  # the server asserts


@given(texts=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")), min_size=1, max_size=5))
def test_any_text_survives_json_and_csv(write, texts):
    rows = [{"id": str(number), "prompt": text} for number, text in enumerate(texts)]
    table = io.StringIO()
    csv.writer(table, quoting=csv.QUOTE_ALL).writerows([["id", "prompt"], *(row.values() for row in rows)])
    for data in (json.dumps(rows), "\n".join(json.dumps(row, ensure_ascii=False) for row in rows), table.getvalue()):
        assert [row.value for row in read_rows(write(data), ["prompt"])] == rows


@given(form=st.sampled_from([*FORMS.values()]), saved=st.sampled_from([*SAVED.values()]), data=st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(write, form, saved, data):
    whole = saved(form)
    at = data.draw(st.integers(0, len(whole)))
    path = write(whole[:at] + data.draw(st.binary(max_size=4)) + whole[at + data.draw(st.integers(0, 99)) :])
    with contextlib.suppress(UsageError):
        assert prompts(path)
    scene = StrictServer().scene
    with pytest.raises(UsageError):
        open_trace(scene, path, TraceWindow(end=1)).check(scene)
