"""The README's examples. Those that boot vLLM run in the repository's engine tests."""

import shlex
from pathlib import Path

from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser

from determinism_kwargs import profile
from determinism_kwargs._result_file import _KEYS
from determinism_kwargs._table import LEVELS_BY_PLATFORM

README = Path(__file__).parents[1] / "README.md"
TEXT = README.read_text("utf-8")


def blocks(language):
    parser = CodeBlockParser(language, lambda example: None)
    found = [str(example.parsed) for example in Sybil([parser]).parse(README).examples()]
    assert found
    return found


def test_python_examples(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile("\n".join(b for b in blocks("python") if "from vllm import" not in b))
    pytester.runpytest_inprocess("-pdeterminism_kwargs").assert_outcomes(passed=1)


def test_console_examples(cli):
    examples = "".join(blocks("console")).split("$ determinism-kwargs ")[1:]
    assert examples
    for example in examples:
        command, _, expected = example.partition("\n")
        assert cli(*shlex.split(command)) == (0, expected, "")


def test_the_example_file_loads_and_every_key_is_documented(tmp_path):
    (tmp_path / "example.json").write_text(*blocks("json"))
    assert profile(file=tmp_path / "example.json").kwargs == {"max_num_seqs": 1}
    assert [key for key in _KEYS if f"`{key}`" not in TEXT] == []


def test_the_table_of_settings_is_the_real_one():
    header, _, *rows = ("| Setting" + TEXT.split("| Setting")[1]).split("\n\n")[0].splitlines()
    documented = {
        (row.split("`")[1], platform, level)
        for row in rows
        for level, cell in zip(header.split("`")[1::2], row.split("|")[2:-1], strict=True)
        for platform in cell.replace(",", " ").split()
    }
    assert documented == {
        (str(setting), platform, level)
        for platform, levels in LEVELS_BY_PLATFORM.items()
        for level in levels
        for setting in profile(platform, level).settings
    }
