import json
import re
from pathlib import Path

import pytest

from determinism_kwargs import DeterminismWarning, ProfileError, determinism_kwargs, profile
from determinism_kwargs._cli.checkpoint import Checkpoint
from determinism_kwargs._machine import describe

pytestmark = pytest.mark.filterwarnings("error")

KWARGS = {"max_num_seqs": 1}


def document(**changes):
    return json.dumps({"format_version": 1, "kwargs": KWARGS, **changes}, indent=2)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "determinism.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_loads_as_any_editor_saves_it(file, encoding, newline):
    text = document(env={"A": "é"}, comment="ours", measured_on=describe("cpu"))
    file.write_text(text.replace("\\u00e9", "é"), encoding, newline=newline)
    loaded = profile("cpu", file=str(file))
    assert (loaded.kwargs, loaded.env, loaded.level) == (KWARGS, {"A": "é"}, "measured")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "is empty"),
        (document()[:-9], "not valid JSON.*line 4"),
        ('{"format_version": 1, "kwargs": {"a": False}}', "not valid JSON.*column 39"),
        ('{"format_version": 1, "kwargs": {"a": NaN}}', "NaN is not a JSON number"),
        ('{"format_version": 1, "kwargs": {"a": 1, "a": 2}}', "'a' appears twice"),
        ("{\n<<<<<<< HEAD\n", "merge conflict"),
        ('{"comment": "é"}'.encode("latin-1"), "not UTF-8"),
        ("[]", "must hold a JSON object"),
        ('{"kwargs": {}}', 'needs "format_version": 1'),
        (document(format_version="1"), "and has '1'"),
        (document(format_version=2), "format version 2.*Upgrade"),
        ('{"format_version": 1, "kwarg": {}}', 'no "kwargs".*kwarg'),
        (document(kwargs=["a"]), 'an object as "kwargs"'),
        (document(measured_on=None), 'an object as "measured_on"'),
        (document(kwargs={"max-num-seqs": 1}), "'max-num-seqs' cannot name a setting"),
        (document(env={"A; rm x": "1"}), "cannot name a setting"),
        (document(env={"A": 0}), "A needs text"),
        (document(status="nothing-suffices", kwargs={}), "no settings that work"),
        (document(status="interrupted", kwargs={}), "status is 'interrupted'"),
    ],
)
def test_a_damaged_file_gets_its_cause_named(file, content, cause):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ProfileError, match=f"^{re.escape(str(file))}.*{cause}"):
        determinism_kwargs(file=file)


def test_a_missing_file(file):
    with pytest.raises(ProfileError, match="cannot be read: No such file"):
        determinism_kwargs(file=file)


@pytest.mark.parametrize(
    ("changes", "doubt"),
    [
        ({"envs": {}}, "unknown key 'envs'.*Is it 'env'"),
        ({"status": "interrupted"}, "unfinished search"),
        ({"measured_on": {"platform": "rocm"}}, "platform was rocm and is cpu"),
        ({"measured_on": {"device": "Z80", "vllm": "0.1"}}, "device was Z80.*vllm was 0.1"),
        ({"measured_on": {"torch": "1.0"}}, "torch was 1.0"),
    ],
)
def test_a_doubtful_file_loads_with_a_warning(file, changes, doubt):
    file.write_text(document(**changes))
    with pytest.warns(DeterminismWarning, match=doubt) as caught:
        assert determinism_kwargs("cpu", file=file) == KWARGS
    assert caught[0].filename == __file__


class TestCheckpoint:
    def test_an_unfinished_result_never_replaces_a_finished_one(self, file):
        file.write_text(document())
        checkpoint = Checkpoint(file)
        assert checkpoint.save({"status": "failed"}).name == "determinism.json.partial"
        assert file.read_text() == document()
        checkpoint.save({"status": "found"})
        assert json.loads(file.read_text()) == {"status": "found"}
        assert list(file.parent.iterdir()) == [file]

    def test_an_unfinished_result_replaces_another(self, file):
        assert Checkpoint(file).save({"status": "interrupted"}) == file
        assert Checkpoint(file).save({"status": "failed"}) == file

    def test_a_failed_write_loses_neither_result(self, file, monkeypatch, capsys):
        def fill_the_disk(path, text, encoding):
            path.write_bytes(b"{")
            raise OSError(28, "No space left on device")

        file.write_text(document())
        monkeypatch.setattr(Path, "write_text", fill_the_disk)
        assert not Checkpoint(file).finish({"status": "found"})
        assert re.search(r'No space left.*"status": "found"', capsys.readouterr().err, re.DOTALL)
        assert [path.read_text() for path in file.parent.iterdir()] == [document()]
