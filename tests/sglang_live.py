"""spec-decode-checks on a real SGLang server. `nox -s sglang` has its environment.

One server is alive at a time: first the one that speculates, then the plain one.
"""

import json
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from spec_decode_checks import Refusal, Report, Request
from spec_decode_checks._engines.servers._detect import connect
from spec_decode_checks._engines.servers._http import Http
from spec_decode_checks._engines.servers._server import Wanted
from spec_decode_checks._model.scenario import Finished, Refused, Submit, outcomes
from spec_decode_checks._secrets import Secrets
from testbed.sglang_server import NGRAM, serve
from testbed.tiny_model import CONTEXT, VOCABULARY

BUGS = sorted((Path(__file__).parents[1] / "bugs" / "sglang-1.0").glob("*.py"))
WITHOUT_SPECULATION = {"last_token_is_reported_as_zero", "grammar_ends_a_token_late"}
# What SGLang and this model give a run no reason to leave out.
SOUND = {
    *("noise-floor", "greedy", "logprobs", "penalties", "logit-bias", "structured-output"),
    *("stop-tokens", "stop-strings", "eos", "max-tokens", "min-tokens", "max-model-len"),
    *("long-outputs", "long-prompts", "prefix-cache", "streaming", "prompt-logprobs"),
    *("json-schema", "tool-calls"),
}


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


def tool(*arguments):
    return python("-m", "spec_decode_checks", *arguments)


def statuses(scripts, url):
    """A traceback also ends a script with 1."""
    runs = {script.stem: python("-S", script, url) for script in scripts}
    return {name: done.returncode if "got:" in done.stdout else None for name, done in runs.items()}


def conformance(url):
    lines = tool("conformance", "--url", url).stdout.splitlines()
    return dict(line.split()[:2] for line in lines)


def recorded(url, path, *arguments):
    assert tool("record", "--url", url, "-o", path, *arguments).returncode == 0
    return path


def compared(candidate, url, *arguments):
    reference = recorded(url, candidate.with_name("reference"), "--candidate", candidate)
    tool("compare", reference, candidate, "--json", candidate.with_name("report"), *arguments)
    return Report.read_json(candidate.with_name("report"))


def rows(report, status):
    return {row.name for row in report.checks if row.status == status}


@pytest.fixture(scope="module")
def ngram(tiny_model, tmp_path_factory):
    """All that is needed of the speculating server, which has then ended."""
    folder = tmp_path_factory.mktemp("ngram")
    with pytest.MonkeyPatch.context() as patch:
        # SGLang admits no more than its cache holds, so it must be told to preempt.
        patch.setenv("SGLANG_TEST_RETRACT", "1")
        with serve(tiny_model.target, *NGRAM) as url:
            recording = recorded(url, folder / "candidate", "--quick")
            return SimpleNamespace(
                recording=recording, conformance=conformance(url), bugs=statuses(BUGS, url)
            )


@pytest.fixture(scope="module")
def plain(tiny_model, ngram):
    with serve(tiny_model.target) as url:
        yield url


def test_the_adapter_conforms(ngram, plain):
    assert set(ngram.conformance.values()) == {"passed"}
    assert conformance(plain) == ngram.conformance | {"drafts": "unsupported"}


def test_each_bug_shows_just_where_it_is_said_to(ngram, plain):
    assert ngram.bugs.keys() > WITHOUT_SPECULATION
    assert ngram.bugs == {script.stem: 1 for script in BUGS}
    assert statuses(BUGS, plain) == {name: int(name in WITHOUT_SPECULATION) for name in ngram.bugs}


def test_a_plain_server_is_lossless_against_itself(plain, tmp_path):
    report = compared(recorded(plain, tmp_path / "candidate", "--quick"), plain)
    report.assert_lossless()
    assert rows(report, "passed") >= SOUND | {"sampling", "min-p", "choices", "two-boundaries"}


def test_speculation_has_only_its_real_bugs(ngram, plain, tmp_path):
    report = compared(ngram.recording, plain, "--reproducers", tmp_path)
    assert rows(report, "passed") >= SOUND | {"acceptance", "preemption"}
    # Two endings in one block; and verification is greedy, which also makes choices alike.
    assert rows(report, "failed") == {"two-boundaries", "sampling", "choices"}
    endings = {script.stem: 0 for script in tmp_path.glob("wrong-ending-late-*.py")}
    others = {finding.id for finding in report.findings} - endings.keys()
    assert others == {"wrong-distribution-lenient", "dependent-choices"}
    assert statuses(tmp_path.glob("wrong-ending-*.py"), plain) == endings


def test_an_unknown_token_does_not_reach_the_server(plain):
    with closing(connect(Http(plain, None, 60, 1, Secrets()), Wanted())) as server:
        info = server.describe().info
        assert (info.vocabulary_size, info.max_model_len) == (VOCABULARY, CONTEXT)
        assert isinstance(server.score([((1, 2), (VOCABULARY,))], 1)[0], Refusal)
        prompts = (1, VOCABULARY), (1, VOCABULARY - 1)
        scenario = tuple(Submit(Request(prompt=prompt, max_tokens=2)) for prompt in prompts)
        assert list(map(type, outcomes(scenario, server.run(scenario)))) == [Refused, Finished]


def colder(body):
    body["sampling_params"]["temperature"] *= 0.5


def unpenalised(body):
    body["sampling_params"] |= {"frequency_penalty": 0.0, "presence_penalty": 0.0}


def streams_past_a_stop(body):
    if body.get("stream"):
        body["sampling_params"]["stop"] = []


def another_first_token(body):
    if body.get("logprob_start_len") == 0:
        body["input_ids"][0] ^= 1


@contextmanager
def planted(fault, url):
    """The same server under another URL, where `fault` alters each request to generate."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.pass_on(client.get(self.path))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            # The adapter's own probes of one token stay as they are.
            if body.get("sampling_params") and body["input_ids"] != [1, 2, 3]:
                fault(body)
            self.pass_on(client.post(self.path, json=body))

        def pass_on(self, answer):
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(answer.content)

        def log_message(self, *_):
            pass

    class Proxy(ThreadingHTTPServer):
        request_queue_size = 1024

    client = httpx.Client(base_url=url, timeout=600, trust_env=False)
    with client, Proxy(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (colder, "sampling"),
        (unpenalised, "penalties"),
        (streams_past_a_stop, "streaming"),
        (another_first_token, "prompt-logprobs"),
    ],
)
def test_a_script_shows_a_planted_fault_and_its_absence(plain, tmp_path, fault, check):
    with planted(fault, plain) as faulty:
        sides = "--candidate-url", faulty, "--reference-url", plain
        workload = "--quick", "--only", check
        assert tool("run", *sides, *workload, "--reproducers", tmp_path).returncode == 1
        scripts = sorted(tmp_path.glob("*.py"))
        assert set(statuses(scripts, faulty).values()) == {1}
    assert set(statuses(scripts, plain).values()) == {0}
