import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmload.simulator.bodies import Message
from llmload.simulator.tokenizer import chat_tokens, tokenize


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        pytest.param("The quick fox.", "The| quick| fox|.", id="words"),
        pytest.param(" déjà żółć привет", " déjà| żółć| привет", id="other alphabets"),
        pytest.param("if x:\n    f(12345)", "if| x|:|\n   | f|(|123|45|)", id="code"),
        pytest.param("你好，世界", "你|好|，|世|界", id="Chinese"),  # noqa: RUF001
        pytest.param("안녕 세계", "안|녕| 세|계", id="Korean"),
        pytest.param("สวัสดีครับ", "สวั|สดี|ครั|บ", id="Thai"),
        pytest.param("a" * 30, "a" * 24 + "|" + "a" * 6, id="no endless word"),
    ],
)
def test_tokens(text, tokens):
    assert tokenize(text) == tokens.split("|")


@given(st.text())
def test_no_character_is_lost(text):
    assert "".join(tokenize(text)) == text


@given(st.text().filter(lambda text: not text[-1:].isspace()))
def test_a_space_and_a_word_add_one_token(text):
    assert tokenize(f"{text} word") == [*tokenize(text), " word"]


def test_a_conversation_extends_its_earlier_prompt():
    first = [Message("user", "Hello")]
    prompt = chat_tokens(first, (), open_reply=True)
    longer = chat_tokens([*first, Message("assistant", "Hi there"), Message("user", "Bye")], (), open_reply=True)
    assert longer[: len(prompt) + 2] == [*prompt, "Hi", " there"]
