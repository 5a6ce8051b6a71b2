"""No key, token or password reaches an output or a file, wherever it came from."""

import json
import os
import shlex
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from toy_engine import ToyEngine

from spec_decode_checks import Refusal, UsageError, check
from spec_decode_checks._secrets import Secrets, public_variables

SECRET = "s3cr3t/Value+1"


class Talkative(ToyEngine):
    """It quotes all that it was given: in its log, in refusals and in errors."""

    def __init__(self, model, config, **kwargs):
        super().__init__("toy", config)
        given = (model, config, kwargs, [v for v in os.environ.values() if "s3cr3t" in v])
        self.quote = f"{given} " + " ".join(map(str, (*(config or {}).values(), *kwargs.values())))
        print(self.quote, end="", file=sys.stderr)
        if kwargs.get("refuse"):
            raise UsageError(self.quote)

    def _misbehave(self):
        if self.length:
            raise RuntimeError(self.quote)

    def _complete(self, request, batch):
        return Refusal(self.quote) if request.stop else super()._complete(request, batch)


def everything(outputs):
    files = [path.read_bytes().decode("latin-1") for path in Path().iterdir() if path.is_file()]
    return "".join([*map(str, outputs), *files])


@pytest.mark.parametrize(
    "arguments",
    [
        ["--speculative-config", json.dumps({"length": 3, "hf_token": SECRET})],
        ["--engine-kwargs", json.dumps({"loader": {"aws_secret_access_key": SECRET}})],
        ["--candidate-kwargs", json.dumps({"headers": {"Authorization": f"Bearer {SECRET}"}})],
        ["--reference-kwargs", json.dumps({"apiKey": [SECRET]})],
        ["--engine-kwargs", json.dumps({"store": f"redis://:{SECRET}@host/0"})],
        ["--engine-kwargs", json.dumps({"store": f"https://host/m?a=1&token={SECRET}"})],
        ["--candidate-env", f"HF_TOKEN={SECRET}"],
        ["--reference-env", f"HTTPS_PROXY=http://me:{SECRET}@host:3128"],
        ["--candidate-env", f"ANY_NAME=a=1;b={SECRET}"],
        ["--engine-kwargs", json.dumps({"refuse": True, "password": SECRET})],
        [],
    ],
)
def test_what_an_engine_quotes(cli, monkeypatch, arguments):
    if not arguments:
        monkeypatch.setenv("HUGGING_FACE_HUB_TOKEN", SECRET)
    engine = ["toy", "--engine", "test_secrets:Talkative", "--log", "log"]
    config = [] if "--speculative-config" in arguments else ["--speculative-config", '{"length":3}']
    own = [] if "--speculative-config" in arguments else arguments
    small = ["--quick", "--only", "bad-words,stop-strings"]
    outputs = [
        *cli("record", *engine, *config, *arguments, *small, "-o", "c"),
        *cli("record", *engine, *own, "--candidate", "c", "-o", "r"),
    ]
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
    outputs += cli("compare", "r", "c", "--json", "r.json", "--html", "r.html")
    assert "***" in Path("log").read_text()
    assert outputs[-3] == (2 if "refuse" in str(arguments) else 1)
    assert "s3cr3t" not in everything(outputs)
    assert "Value+1" not in everything(outputs)


@pytest.mark.parametrize(
    "line",
    [
        "record -o r --url me:s3cr3t@127.0.0.1:1",
        "record -o r --url http://me:s3cr3t/x:y@127.0.0.1:1",
        "record -o r --url http://s3cr3t@127.0.0.1:1",
        "record -o r --url 'ftp://127.0.0.1:1/?api_key=s3cr3t'",
        "run http://me:s3cr3t@127.0.0.1:1 --engine toy_engine:ToyEngine --candidate-env A=1",
        """run m --engine-kwargs '{hf_token: s3cr3t}'""",
        """run m --engine-kwargs '[{"hf_token": "s3cr3t"}]'""",
        "run m --candidate-env s3cr3t",
        "run m --candidate-env A=1 HF_TOKEN=s3cr3t",
        "run m --apikey s3cr3t",
        "compare a b --api-key=s3cr3t",
    ],
)
def test_bad_usage(cli, line):
    outputs = cli(*shlex.split(line))
    assert (outputs[0], "s3cr3t" in everything(outputs)) == (2, False)


def test_an_error_of_check_and_all_that_led_to_it():
    kwargs = {"refuse": True, "hf_token": SECRET}
    with pytest.raises(UsageError, match=r"\*\*\*") as raised:
        check("toy", {"length": 3}, engine="test_secrets:Talkative", engine_kwargs=kwargs)
    assert "s3cr3t" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("status", [404, 500])
@pytest.mark.parametrize("padding", [0, 490])
def test_a_key_that_a_proxy_quotes(cli, monkeypatch, status, padding):
    class Quoting(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"." * padding + self.headers["Authorization"].split()[1].encode())

    monkeypatch.setenv("VLLM_API_KEY", SECRET)
    with ThreadingHTTPServer(("127.0.0.1", 0), Quoting) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        outputs = cli("record", "--url", f"http://127.0.0.1:{server.server_port}", "-o", "r")
        server.shutdown()
    assert (outputs[0], "***" in outputs[2], "s3cr3t" in outputs[2]) == (2, True, False)


def test_what_only_sounds_secret_stays_so_that_a_replay_works():
    settings = {
        "max_num_batched_tokens": 128,
        "tokenizer": "org/name",
        "hf_overrides": {"eos_token": "</s>", "bos_token_id": 1},
        "hf_token": True,
        "SCALE_PER_TOKEN": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "model": "/srv/models/llama@main",
        "url": "http://host:8000/v1",
    }
    secrets = Secrets()
    secrets.learn(settings)
    assert secrets.public(settings) == settings
    code = "sorted(rows, key=lambda row: row.token)  # Basic ordering"
    assert secrets.mask(code) == code


@pytest.mark.parametrize(
    "variable",
    [
        "VLLM_API_KEY_OLD=Zq7x9Lw7Kp41",
        "VLLM_LICENCE=correct horse",
        "DB=hunter",
        "UNLOCK=48291734",
        "OTEL_EXPORTER_OTLP_HEADERS=x-id=Zq7x9Lw7Kp41",
        "WEIGHTS_PATH=s3://bucket/Zq7x9Lw7Kp41",
        "VLLM_AUTH_MODE=Zq7x9Lw7Kp41",
        "HOOK=https://example.invalid/T0/Zq7x9Lw7Kp41",
    ],
)
def test_a_variable_of_any_name(monkeypatch, variable):
    name, _, value = variable.partition("=")
    assert public_variables({name: value}) in ({}, {name: "***"})
    given, in_a_command = Secrets(), Secrets()
    given.learn_variables({name: value})
    in_a_command.learn_command(["sh", "-c", f"cd tests; {name}='{value}' pytest"])
    monkeypatch.setenv(name, value)
    for secrets in (given, in_a_command, Secrets()):
        assert value[-6:] not in secrets.mask(str({name: value}))


def test_variables_that_are_known_to_be_harmless_stay():
    variables = {
        "VLLM_ROCM_USE_AITER": "1",
        "VLLM_KV_CACHE_LAYOUT": "LBHNC",
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        "VLLM_FUSED_MOE_CHUNK_SIZE": "65536",
        "TRITON_F32_DEFAULT": "ieee",
        "CUDA_VISIBLE_DEVICES": "0,1,2",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "PYTHONPATH": "/tmp/a1b2c3d4e5/vllm:src",
        "INTERPRETED_VLLM": "gpu=mi300x,accelerator=rocm,gib=16",
    }
    assert public_variables(variables) == variables


@pytest.mark.parametrize("name", ["BUILDKITE_STEP_KEY", "DB_PASSWORD"])
def test_a_variable_with_the_value_of_a_setting_changes_no_setting(monkeypatch, name):
    monkeypatch.setenv(name, "eagle3")
    config = {"method": "eagle3", "model": "org/Qwen3-8B-eagle3"}
    assert Secrets().public(config) == config


def test_a_setting_of_any_name():
    settings = {"extra": {"conn": "host=a pwd=Zq7x9Lw7Kp41"}, "revision": "0a1b2c3d4e5f6a7b"}
    assert Secrets().public(settings) == settings | {"extra": {"conn": "***"}}
