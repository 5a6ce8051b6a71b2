import csv
import io
import json
import shlex
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spec_decode_checks import UsageError, check
from spec_decode_checks._model.requests import Chat
from spec_decode_checks._storage.prompts import documents
from spec_decode_checks._storage.prompts.files import MAX_GIB, load_prompts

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
    def write_and_load(name, content, column=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [each.prompt for each in load_prompts(tmp_path / name, column).given]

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


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"turns": ["hi", "more"], "category": "x"}, CHAT),
        ({"Question": "hi", "answer": "a"}, CHAT),
        ({"instruction": "hi", "input": "", "output": "a"}, CHAT),
        ({"instruction": "h", "input": "i"}, [{"role": "user", "content": "h\n\ni"}]),
        ({"conversations": [{"from": w, "value": "hi"} for w in ("gpt", "human", "gpt")]}, CHAT),
        ({"custom_id": "1", "body": {"model": "m", "messages": CHAT}}, CHAT),
        ({"custom_id": "1", "body": {"model": "m", "prompt": "hi"}}, "hi"),
        ({"prompt": "hi", "question": "other", "score": float("nan")}, "hi"),
        ({"prompt_token_ids": [3, 0]}, (3, 0)),
        ([3, 0], (3, 0)),
    ],
)
def test_data_sets_as_lines_and_as_lists(load, record, expected):
    for content in (2 * f"{json.dumps(record)}\n", json.dumps({"v": 1, "data": 2 * [record]})):
        assert load("set.json", content) == 2 * [expected]


CELLS = ['Wie groß, "Köln"?\nZwei; drei', "=1+1\t| x"]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "above", [[], [["Prompts", "", ""], ["", "", ""]], [["Run 3, of today"], []]]
)
def test_a_spreadsheet(load, separator, encoding, above):
    rows = [
        ["", " Prompt ", "kind"],
        [1, CELLS[0], "question"],
        ["", "", ""],
        [2, CELLS[1], "text"],
    ]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([*above, *rows, [3, "", "x"]])
    name = "sheet.txt" if separator == "\t" else "sheet.CSV"
    assert load(name, text.getvalue().encode(encoding)) == CELLS


def test_a_null_prompt_is_left_out(load):
    assert load("p.jsonl", '{"question": null}\n{"question": "hi"}') == [CHAT]


def test_one_column_and_chosen_ones(load):
    assert load("p.csv", 'prompt\na, b\n"c\nd"') == ["a, b", "c\nd"]
    assert load("p.csv", 'a\n"b, c"\n') == ["a", "b, c"]
    assert load("p.csv", "Title\nid;My Text\n1;a, b", "my text") == ["a, b"]
    assert load("p.tsv", "1\ta, b\n2\tc", "2") == ["a, b", "c"]
    assert load("p.jsonl", json.dumps({"prompt": "a", "messages": CHAT}), "messages") == [CHAT]


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.text(min_size=1), min_size=1, max_size=4),
    st.integers(1, 9),
    st.sampled_from([None, 1]),
)
def test_json_is_the_same_wherever_a_block_ends(texts, block, indent):
    document = {"size": 1.25e10, "prompts": [{"prompt": t, "on": True} for t in texts], "n": 12}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "_BLOCK", block)
        records = documents.json_records(io.StringIO(json.dumps(document, indent=indent)), "p")
        assert [item for _, item in records] == document["prompts"]


def test_a_large_file_gives_a_seeded_sample_in_little_memory(tmp_path):
    path = tmp_path / "sharegpt.json"
    turns = ([{"from": "human", "value": f"{n:0900}"}] * bool(n % 50) for n in range(30_000))
    path.write_text(json.dumps([{"id": 1, "conversations": each} for each in turns]))
    tracemalloc.start()
    first = load_prompts(path, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    assert first == load_prompts(path, seed=1)
    assert first.given != load_prompts(path, seed=2).given
    assert 400 < sum(int(each.plainer) < 15_000 for each in first.given) < 600
    sampled, left_out, ignored = first.notes
    assert sampled == f"Of the 30,000 records of {path}, --seed 1 chose 1,000."
    assert f": {1000 - len(first.given)} without a usable prompt" in left_out
    assert ignored == f"Ignored in {path}: id."


def test_utf_8_that_begins_as_ascii(load):
    assert load("p.txt", "a" * 100_000 + "\né")[1] == "é"


def test_a_file_over_the_limit(tmp_path):
    with (path := tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_GIB * 2**30 + 1)
    with pytest.raises(UsageError, match="over the limit of 8 GiB"):
        load_prompts(path)


def test_a_sample_does_without_long_prompts_and_replays(cli, toy_arguments):
    rows = (f"{n},{'ab' * 4 if n % 100 == 0 else 'long' * 50} {n}\n" for n in range(3000))
    Path("p.csv").write_text("id,words\n" + "".join(rows))
    options = ["--prompts", "p.csv", "--prompt-column", "words", "--seed", 5, "--only", "greedy"]
    out = cli("run", *toy_arguments("rank"), *options, "--shrink-minutes", 0, "--json", "a.json")[1]
    assert "prompts that the engine cannot take" in out
    [finding] = json.loads(Path("a.json").read_text())["findings"]
    cli(*shlex.split(finding["replay"])[1:], "--shrink-minutes", 0, "--json", "b.json")
    assert json.loads(Path("b.json").read_text())["findings"] == [finding]


def test_a_requests_tools_and_format_are_kept_and_the_rest_is_named(tmp_path):
    tool = {"type": "function", "function": {"name": "save"}}
    call = {"role": "assistant", "content": "", "tool_calls": [{"id": "1", **tool}]}
    body = {
        "messages": [*CHAT, call | {"content": None}],
        "tools": [tool["function"]],
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "array"}}},
        "temperature": 2,
    }
    (path := tmp_path / "batch.jsonl").write_text(json.dumps({"body": body}))
    prompts = load_prompts(path)
    [(chat, plainer, schema)] = prompts.given
    assert (chat, schema) == (Chat((*CHAT, call), (tool,)), '{"type": "array"}')
    assert plainer == [*CHAT, {"role": "assistant", "content": ""}]
    assert prompts.notes == (f"Ignored in {path}: temperature.",)


def test_an_engine_without_a_template_or_tools_gets_the_question():
    prompts = [{"question": "abcabc" * 9, "tools": [{"name": "save"}]}, [1, 2, 3, 1, 2]]
    report = check(
        "toy", {"length": 3}, engine="toy_engine:ToyEngine", prompts=prompts, only="greedy"
    )
    assert report.bounds.longest_prompt == 54
    assert "The engine did not take the prompts' tools, so they were left out." in report.notes


def test_a_text_file_is_never_read_as_json(load):
    assert load("code.txt", '{"a": 1,\n[1, 2') == ['{"a": 1,', "[1, 2"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.txt", " \n\n", "is empty"),
        ("p.json", "[]", "is empty"),
        ("p.jsonl", '"a"\n\n{"prompt": "b",}\n', "line 3: bad JSON .* near .*b"),
        ("p.json", '["a",\n "b"\n "c"]', "line 3: bad JSON"),
        ("p.json", '["a", "b', "line 1: bad JSON"),
        (
            "p.jsonl",
            '"a"\n\n{"note": "b"}\n',
            r"line 3 has no field .*--prompt-column one of \['note",
        ),
        ("p.csv", "id,first,second\n1,a,b", "give --prompt-column one of 'id', 'first', 'second'"),
        ("p.csv", "Prompt;Question\na;b", "'prompt' and 'question': .* --prompt-column"),
        ("p.csv", "id,prompt\n1,a\n2,b, c", "line 3: it has 3 cells, and the header 2"),
        ("p.csv", 'id,prompt\n1,"a\n2,b', "line 2: unexpected end of data"),
        ("p.xlsx", b"PK\3\4\x14\0\6\0\x81\x8d", "save it as UTF-8 text, JSON or CSV"),
        ("p.json", '["a", 7]', "item 2 is 7"),
        ("p.json", '["a", ""]', "item 2 is an empty prompt"),
        ("p.json", '["\\ud83d"]', "half a character"),
        ("p.json", '{"prompt": "a", "messages": []}', "keep one"),
        ("p.json", '{"messages": [{"role": "user"}]}', 'text "content"'),
        pytest.param("p.txt", "é\n".encode() * 40_000 + b"\xe9", "not utf-8 text", id="mixed"),
        pytest.param("p.txt", "one fish\0\n", "holds NUL characters", id="stray NUL"),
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
        ([], {}, r"item 2 is \[\]"),
        (CHAT, {}, "cannot encode prompt 2 .no chat template"),
    ],
)
def test_a_prompt_that_the_engine_cannot_take(prompt, kwargs, message):
    toy = {"engine": "toy_engine:ToyEngine", "engine_kwargs": kwargs}
    with pytest.raises(UsageError, match=message):
        check("toy", {"length": 3}, prompts=["short", prompt], **toy)
