"""The README's examples run, and its tables are complete."""

import re
import shlex
import sys
from pathlib import Path

from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser

from accelerator_matrix import _plugin

README = Path(__file__).parents[2] / "README.md"


def blocks(language):
    parser = CodeBlockParser(language, lambda example: None)
    return [str(example.parsed) for example in Sybil([parser]).parse(README).examples()]


def test_the_first_example_passes_with_the_command_below_it(project):
    project.write(test_readme=blocks("python")[0])
    program, *args = shlex.split(blocks("sh")[1])
    run = project.run("-p", "xdist", *args, PYTEST_XDIST_AUTO_NUM_WORKERS="1")
    assert (program, list(run.outcomes.values())) == ("pytest", ["passed"] * 3)


def test_the_noxfile_example_gives_eight_lanes(pytester):
    [noxfile] = [block for block in blocks("python") if "Matrix" in block]
    pytester.makepyfile(noxfile=noxfile)
    listed = pytester.run(sys.executable, "-m", "nox", "--list").stdout.str()
    assert len(re.findall(r"^[*-] \w+-(?:fork|spawn) ", listed, re.MULTILINE)) == 8


def test_every_option_and_marker_is_in_a_table():
    names = re.findall(r'(?:add|ini)\(\s*"([\w-]+)"', Path(_plugin.__file__).read_text())
    assert len(names) > 5
    text = README.read_text("utf-8")
    assert [name for name in [*names, *_plugin._MARKERS] if f"| `{name}" not in text] == []
