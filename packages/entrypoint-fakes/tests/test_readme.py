"""The README's examples. Each Python block is a test file, and each console block a command."""

import doctest
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, SkipParser

README = Path(__file__).parents[1] / "README.md"


def blocks(language):
    found = []
    parser = CodeBlockParser(language, lambda example: found.append(str(example.parsed)))
    for example in Sybil([parser, SkipParser()]).parse(README).examples():
        example.evaluate()
    assert found
    return found


def test_python_examples(pytester, run_pytest):
    sources = blocks("python")
    pytester.makepyfile(**{f"test_{number}": source for number, source in enumerate(sources)})

    result = run_pytest("--strict-markers")

    result.assert_outcomes(passed=sum(source.count("def test_") for source in sources))


@pytest.mark.skipif(os.name != "posix", reason="the examples are written for a POSIX shell")
def test_console_examples(untouched_env):
    path = os.pathsep.join([sysconfig.get_path("scripts"), untouched_env["PATH"]])
    for block in blocks("console"):
        command, _, expected = block.removeprefix("$ ").partition("\n")

        done = subprocess.run(
            command, shell=True, env=untouched_env | {"PATH": path}, capture_output=True, text=True
        )

        output = done.stdout + done.stderr
        assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), output
