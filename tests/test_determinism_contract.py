"""Every profile against whichever vLLM is installed. No engine boots."""

import dataclasses
import json
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from determinism_kwargs import numeric_differences, profile
from determinism_kwargs._compare import _ARGUMENTS, _CONFIGS, _RESOLVED_PATHS
from determinism_kwargs._table import LEVELS_BY_PLATFORM, PORTABLE

pytestmark = pytest.mark.engine

PROFILES = [
    (platform, level) for platform, levels in LEVELS_BY_PLATFORM.items() for level in levels
]


def ask_vllm():
    """Say what vLLM makes of each profile. It runs in a child, so pytest's process stays clean."""
    from vllm import EngineArgs, envs
    from vllm.config import VllmConfig
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    # Not from the `serve` command's module, which imports the whole server.
    try:
        from vllm.entrypoints.common.cli_args import make_arg_parser
    except ModuleNotFoundError:
        from vllm.entrypoints.launchers.cli_args import make_arg_parser

    parser = make_arg_parser(FlexibleArgumentParser(allow_abbrev=False))

    def parse(flags):
        return EngineArgs.from_cli_args(parser.parse_args(flags))

    def changes(arguments, default):
        return {d.name: d.right for d in numeric_differences(default, arguments)}

    def exists(config, path):
        name, _, rest = path.partition(".")
        field = config.__dataclass_fields__.get(name)
        if field is None:
            return False
        inner = [
            t for t in (field.type, *typing.get_args(field.type)) if dataclasses.is_dataclass(t)
        ]
        return exists(inner[0], rest) if rest and inner else True

    answers = {
        "arguments": [field.name for field in dataclasses.fields(EngineArgs)],
        "backends": list(AttentionBackendEnum.__members__),
        "absent_paths": [n for n, path in _RESOLVED_PATHS.items() if not exists(VllmConfig, path)],
    }
    for platform, level in PROFILES:
        chosen = profile(platform, level)
        readers = {n: envs.environment_variables[n] for n in chosen.env if n.startswith("VLLM_")}
        before = {name: read() for name, read in readers.items()}
        with chosen.apply_env():
            answers[f"{platform} {level}"] = {
                "kwargs": changes(EngineArgs(**chosen.kwargs), EngineArgs()),
                "flags": changes(parse(chosen.cli_args), parse([])),
                "env": {name: [before[name], read()] for name, read in readers.items()},
            }
    return answers


def test_every_profile_means_to_vllm_what_it_says(tmp_path):
    subprocess.run([sys.executable, __file__, tmp_path / "answers"], check=True)
    answers = json.loads((tmp_path / "answers").read_text())

    for platform, level in PROFILES:
        case, chosen = f"{platform} {level}", profile(platform, level)
        # A setting that this release lacks is dropped for its users, and must be noticed here.
        assert chosen.settings == LEVELS_BY_PLATFORM[platform][level], case
        wanted = {d.name: d.right for d in numeric_differences({}, chosen.kwargs)}
        switched = {n: [v != "1", v == "1"] for n, v in chosen.env.items() if n.startswith("VLLM_")}
        assert answers[case] == {"kwargs": wanted, "flags": wanted, "env": switched}, case
        assert wanted.get("attention_backend") in [None, *answers["backends"]], case

    assert {setting.name for setting in PORTABLE} <= set(answers["arguments"])
    # What the comparison looks up must exist, or it would compare nothing with nothing.
    retired = {"disable_cascade_attn"}
    assert {*_ARGUMENTS, *_CONFIGS} - set(answers["arguments"]) <= retired
    assert set(answers["absent_paths"]) <= retired


@pytest.mark.interpreted
def test_triton_reads_the_profiles_precision():
    command = [sys.executable, "-c", "import triton; print(triton.knobs.language.fp32_default)"]
    with profile("cuda", "strict").apply_env():
        assert subprocess.check_output(command, text=True) == "ieee\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(ask_vllm()))
