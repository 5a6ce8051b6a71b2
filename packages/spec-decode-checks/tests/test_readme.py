"""The package's docs against the code. Their Python example runs in the engine tests."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import spec_decode_checks
from spec_decode_checks._checks import REGISTRY
from spec_decode_checks._command.arguments import build_parser

PAGES = ("README.md", "docs/branches.md", "docs/checks.md", "docs/options.md")
DOCS = "\n".join((Path(__file__).parents[1] / page).read_text("utf-8") for page in PAGES)


def test_every_command_parses():
    script = "".join(re.findall(r"```sh\n(.*?)```", DOCS, re.DOTALL)).replace("\\\n", "")
    script = script.replace("$(interpreted-vllm tiny)", "MODEL")
    script = re.sub("interpreted-vllm run .*? -- ", "", script)
    commands = [
        shlex.split(line) for line in script.splitlines() if not line.startswith(("git ", "#"))
    ]
    parsed = {build_parser().parse_args(words[1:]).command for words in commands}
    assert parsed == {"run", "explore"}


def test_every_check_option_and_public_name_is_documented(cli):
    options = set(re.findall(r"--[a-z-]+", cli("explore", "--help")[1])) - {"--help"}
    names = [*options, *REGISTRY, *spec_decode_checks.__all__]
    assert [name for name in names if not re.search(rf"[` ]{name}\b", DOCS)] == []


def test_the_workflow_is_one_that_github_takes(tmp_path):
    [workflow] = re.findall(r"```yaml\n(.*?)```", DOCS, re.DOTALL)
    (file := tmp_path / "workflow.yml").write_text(workflow)
    validate = [sys.executable, "-m", "check_jsonschema", "--builtin-schema=github-workflows"]
    subprocess.run([*validate, file], check=True)
    command = workflow.replace("\\\n", "").rpartition(" -- spec-decode-checks ")[2]
    assert build_parser().parse_args(shlex.split(command)).base
