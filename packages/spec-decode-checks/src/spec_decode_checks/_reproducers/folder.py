"""The folder that `--reproducers` names."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import jinja2
from msgspec import UNSET
from msgspec.structs import replace

from .._findings.causes import Cause
from .._findings.comparison import Comparison
from .._model.errors import UsageError
from .._model.report import Finding
from .._report import wording
from .._report.report import Report
from .._storage.files import ensure_writable, write_atomically
from .script import command_of, script_of

# GitHub takes 65,536 characters.
_LONGEST_QUOTED_SCRIPT = 40_000


def ensure_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot make the folder {folder}: {error.strerror}. Give --reproducers another"
        ) from None
    ensure_writable(folder / "finding.py")


def write_reproducers(
    folder: Path, report: Report, causes: Sequence[Cause], judged: Comparison
) -> Report:
    by_id = {(cause.id, cause.is_shared): cause for cause in causes}

    def written(finding: Finding, is_shared: bool) -> Finding:
        cause = by_id[str(finding.id), is_shared]
        sides = judged.as_started(cause.smallest.started)
        path = folder / f"{'engine-' * is_shared}{finding.id}.py"
        finding = replace(finding, reproducer=str(path))
        script, stands_alone = script_of(finding, cause, sides)
        write_atomically(path, script.encode(errors="backslashreplace"))
        issue = _issue(report, replace(finding, reproducer=path.name), script, stands_alone, sides)
        write_atomically(path.with_suffix(".md"), issue.encode(errors="backslashreplace"))
        return finding

    return replace(
        report,
        findings=[written(finding, False) for finding in report.findings],
        engine_bugs=[written(bug, True) for bug in report.engine_bugs or ()] or UNSET,
    )


def _issue(
    report: Report, finding: Finding, script: str, stands_alone: bool, judged: Comparison
) -> str:
    side = judged.candidate.side
    variables = [f"{name}={shlex.quote(value)}" for name, value in side.env.items()]
    if side.python and side.python != sys.executable:
        variables.append(f'PATH={shlex.quote(str(Path(side.python).parent))}:"$PATH"')
    setups = report.environment or {}
    differ = len(setups) > 1 and setups["reference"] != setups["candidate"]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__), "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    return environment.get_template("issue.md.jinja").render(
        report=report,
        finding=finding,
        wording=wording,
        fenced=_fenced,
        script=script if len(script) <= _LONGEST_QUOTED_SCRIPT else "",
        stands_alone=stands_alone,
        command=" ".join([*variables, command_of(finding, judged)]),
        is_a_server=bool(side.url),
        config=side.speculative_config,
        setups={role: s for role, s in setups.items() if differ or role == "candidate"},
    )


def _fenced(text: str, language: str = "text") -> str:
    """No run of backticks within it can end it."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
