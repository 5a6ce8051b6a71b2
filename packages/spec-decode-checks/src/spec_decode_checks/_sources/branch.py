"""The two sources of a run, ready for their engines."""

import hashlib
import re
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from .._engines.launch import Launcher
from .._engines.setup import commit_of
from .._line_probe import RAN, VARIABLE
from .._model.errors import UsageError
from .._model.options import Options
from .._model.report import ChangedLines
from .._model.settings import Drawn
from .._model.side import Role, Setup, Side
from . import reading
from .diff import Diff
from .hunks import Edit, with_reverted
from .reach import hints_met
from .reading import PACKAGE, Source
from .trees import Trees, variables_for


def sources_of(options: Options) -> dict[Role, Source]:
    base, candidate, reference = (
        options["base"],
        options["candidate_source"],
        options["reference_source"],
    )
    if base is not None:
        if reference is not None:
            raise UsageError("--base and --reference-source both name the reference: give one")
        root = reading.checkout_around(Path(candidate or ".").expanduser())
        return {
            "reference": reading.at_merge_base(root, base),
            "candidate": reading.in_folder(root, "--candidate-source"),
        }
    given: dict[Role, object] = {"reference": reference, "candidate": candidate}
    return {
        role: reading.installed() if at is None else reading.in_folder(str(at), f"--{role}-source")
        for role, at in given.items()
    }


class Branch:
    """The engines import from copies, so the user's folders may change while they run."""

    def __init__(self, sources: dict[Role, Source], resources: ExitStack) -> None:
        self.sources = sources
        reference, candidate = sources["reference"], sources["candidate"]
        self._built = reading.built_parts(reference, candidate)
        self._diff = Diff(reference, candidate, self._built)
        self._commits = {
            role: source.commit[:10] or commit_of(source.folder / PACKAGE / "__init__.py")
            for role, source in sources.items()
        }
        scratch = tempfile.TemporaryDirectory(prefix="spec-decode-checks-")
        self._scratch = Path(resources.enter_context(scratch)).resolve()
        self._trees = Trees(self._scratch, self._built)
        try:
            self._reference = self._trees.write(reference.files)
            self._candidate = self._trees.write(candidate.files, self._diff.with_probes())
            self._diff.watch(self._candidate)
        except OSError as error:
            raise UsageError(f"cannot copy the source ({error}): set TMPDIR") from None
        self._notes = b""

    @cached_property
    def edits(self) -> list[Edit]:
        return self._diff.edits()

    @cached_property
    def reference_digest(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.sources["reference"].files.items()):
            digest.update(repr((name, len(content))).encode() + content)
        for path in sorted(filter(Path.exists, self._built.values())):
            digest.update(repr((path, path.stat().st_size, path.stat().st_mtime_ns)).encode())
        return digest.hexdigest()

    def as_reference(self, launcher: Launcher) -> Launcher:
        return launcher.with_variables(variables_for(self._reference, launcher.side.env))

    def as_candidate(self, launcher: Launcher) -> Launcher:
        self._launcher = launcher
        variables = variables_for(self._candidate, launcher.side.env)
        variables |= {"INTERPRETED_VLLM_LINES": "1"} if self._diff.kernel_files else {}
        return launcher.with_variables(variables | {VARIABLE: str(self._candidate)})

    def without(self, edits: Collection[Edit]) -> Launcher:
        """The candidate, with these reverted."""
        launcher = self._launcher
        if len(edits) == len(self.edits):
            return self.as_reference(launcher)
        old, files = self.sources["reference"].files, dict(self.sources["candidate"].files)
        for name in {edit.file for edit in edits}:
            own = [edit for edit in edits if edit.file == name]
            if (content := with_reverted(old.get(name), files.pop(name, None), own)) is not None:
                files[name] = content
        return launcher.with_variables(variables_for(self._trees.write(files), launcher.side.env))

    def start_over(self, settings: Drawn) -> None:
        """For a run with these on both sides."""
        self._launcher = self._launcher.under(settings)
        (self._candidate / RAN).write_bytes(b"")

    def note_what_ran(self) -> None:
        """After requests that will be judged."""
        self._notes = (self._candidate / RAN).read_bytes()

    def account(self, setup: Setup, side: Side) -> list[ChangedLines]:
        return self._diff.account(self._notes, hints_met(setup, side), bool(setup.emulation))

    def as_given(self, role: Role, setup: Setup) -> Setup:
        folder = self.sources[role].folder / PACKAGE
        return replace(setup, source=str(folder), commit=self._commits[role])

    def with_own_paths(self, text: str) -> str:
        copies = re.escape(str(self._scratch)) + r"/\d+"
        return re.sub(copies, lambda _: str(self.sources["candidate"].folder), text)
