import json

import pytest

from spec_decode_checks import UsageError, check
from spec_decode_checks._storage.prompts import MAX_MIB, load_prompts

PROMPTS = ["Grüße,\u2028 世界 ", '  "two"']
CHAT = [{"role": "user", "content": "hi"}]
LAYOUTS = {
    "lines.txt": "\n" + "\n \n".join(PROMPTS) + "\n\n",
    "lines": "\n".join(PROMPTS),
    "list.json": json.dumps(PROMPTS, indent=2, ensure_ascii=False),
    "wrapped.JSON": json.dumps({"prompts": [{"prompt": p, "id": 1} for p in PROMPTS]}, indent=2),
    "strings.jsonl": "\n\n".join(json.dumps(p, ensure_ascii=False) for p in PROMPTS),
    "objects": "".join(json.dumps({"prompt": p}) + "\n" for p in PROMPTS),
}


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_prompts(tmp_path / name)

    return write_and_load


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_in_every_encoding_and_line_ending(load, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        for ending in ("\n", "\r\n", "\r"):
            assert load(name, LAYOUTS[name].replace("\n", ending).encode(encoding)) == PROMPTS


@pytest.mark.parametrize(
    "document",
    [
        CHAT,
        [CHAT],
        {"messages": CHAT},
        [{"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]}],
    ],
)
def test_chat_messages(load, document):
    assert load("chat.json", json.dumps(document)) == [CHAT]


def test_a_text_file_is_never_read_as_json(load):
    assert load("code.txt", '{"a": 1,\n[1, 2') == ['{"a": 1,', "[1, 2"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.txt", " \n\n", "is empty"),
        ("p.json", "[]", "is empty"),
        ("p.jsonl", '"a"\n\n{"prompt": "b",}\n', "line 3, column 1.: bad JSON"),
        ("p.jsonl", '"a"\n\n{"text": "b"}\n', "line 3 is {'text': 'b'}: a prompt is"),
        ("p.json", '["a", 7]', "item 2 is 7"),
        ("p.json", '["a", ""]', "item 2 is an empty prompt"),
        ("p.json", '["\\ud83d"]', "half a character"),
        ("p.json", '{"prompt": "a", "messages": []}', "keep one"),
        ("p.json", '{"messages": [{"role": "user"}]}', 'text "content"'),
        ("p.txt", "café".encode("cp1252"), "not utf-8 text .at byte 3.: save it as UTF-8"),
        pytest.param("p.txt", "one fish\0\n", "holds NUL characters", id="stray NUL"),
        pytest.param("p.txt", "a\n" * 1001, "over 1000 prompts", id="too many"),
        pytest.param("p.txt", "a" * (MAX_MIB * 2**20 + 1), "limit of 8 MiB", id="too large"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(load, name, content, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        load(name, content)


@pytest.mark.parametrize(
    ("prompt", "kwargs", "message"),
    [
        # The toy takes no max_model_len, so this one would crash if it were started.
        ("a " * 99, {"max_model_len": 100}, "prompt 2 has 99 words"),
        ("a" * 150, {}, "prompt 2 has 150 tokens"),
        (CHAT, {}, "cannot encode prompt 2 .no chat template"),
    ],
)
def test_a_prompt_that_the_engine_cannot_take(prompt, kwargs, message):
    toy = {"engine": "toy_engine:ToyEngine", "engine_kwargs": kwargs}
    with pytest.raises(UsageError, match=message):
        check("toy", {"length": 3}, prompts=["short", prompt], **toy)
