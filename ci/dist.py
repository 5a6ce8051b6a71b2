"""Build each package into dist/, and prove that it stands alone on the running Python.

`nox -s dist` runs this. Every check gets a new environment and a folder outside the checkout.
"""

import argparse
import ensurepip
import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from workspace import ENGINES, PACKAGES, PYTHONS, ROOT, Package, group, name_of

sys.path.insert(0, str(ROOT / "tests"))

from testbed.snapshot import snapshot_packages

UV = [find_uv_bin(), "--quiet"]
IS_OLDEST_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}" == PYTHONS[0]
OUTPUT = ROOT / "dist"
# As a README writes it, with or without a name, and with a placeholder for the URL.
GIT_REQUIREMENT = re.compile(r'"([^"\n]* @ )?git\+[^"#\n]+(#subdirectory=packages/([\w-]+))"')


class CheckFailed(Exception):
    pass


class Sandbox:
    """An empty environment. It is first on PATH for what runs in it, as if activated."""

    def __init__(self, scratch: Path, *, with_pip: bool = False) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.bin = self.folder / "venv" / "bin"
        self.python = self.bin / "python"
        create = [*UV, "venv", "--python", sys.executable]
        self.run(*([sys.executable, "-m", "venv"] if with_pip else create), "venv")

    def run(self, *command: str | Path, cwd: Path | None = None) -> str:
        env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "UV_PYTHON")}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        env |= {"VIRTUAL_ENV": str(self.bin.parent), "PATH": f"{self.bin}{os.pathsep}{env['PATH']}"}
        words = list(map(str, command))
        try:
            done = subprocess.run(
                words, cwd=cwd or self.folder, env=env, text=True, capture_output=True
            )
        except FileNotFoundError:
            raise CheckFailed(f"{words[0]} does not exist") from None
        if done.returncode:
            raise CheckFailed(f"{shlex.join(words)}\n{done.stdout}{done.stderr}")
        return done.stdout

    def installed(self) -> dict[str, str]:
        listed = json.loads(self.run(*UV, "pip", "list", "--format=json"))
        return {name_of(entry["name"]): entry["version"] for entry in listed}


def build(package: Package, scratch: Path) -> tuple[Path, Path]:
    """The wheel is built from the sdist, so a file that the sdist lacks is missed in both."""
    out = scratch / "dist"
    Sandbox(scratch).run(*UV, "build", "--python", sys.executable, "-o", out, package.folder)
    [wheel], [sdist] = out.glob("*.whl"), out.glob("*.tar.gz")
    info = f"{package.module}-{package.version}.dist-info"
    with zipfile.ZipFile(wheel) as archive:
        files = set(archive.namelist())
    if missing := {f"{package.module}/py.typed", f"{info}/licenses/LICENSE"} - files:
        raise CheckFailed(f"{wheel.name} lacks {sorted(missing)}")
    own = {package.module, f"{package.module}.pth", info}
    if stray := {name.split("/")[0] for name in files} - own:
        raise CheckFailed(f"{wheel.name} would also install {sorted(stray)}")
    return wheel, sdist


def check_for_an_index(files: list[Path], scratch: Path) -> None:
    Sandbox(scratch).run(sys.executable, "-m", "twine", "--no-color", "check", "--strict", *files)


def check_changelog(package: Package) -> None:
    headings = re.findall(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"))
    if headings[:1] != [package.version]:
        raise CheckFailed(f"CHANGELOG.md does not begin with a section '## {package.version}'")


def git_requirements(package: Package, url: str) -> list[str]:
    """What the package's README and the repository's tell users to install, from this URL."""
    found = set()
    for readme in (package.folder / "README.md", ROOT / "README.md"):
        matches = GIT_REQUIREMENT.findall(readme.read_text(encoding="utf-8"))
        if not matches:
            raise CheckFailed(f'{readme} shows no "git+URL#subdirectory=packages/NAME"')
        for name, fragment, example in matches:
            # After a name, the pip of Python 3.11 refuses a URL without a host.
            location = url.replace("file://", "file://localhost") if name else url
            if readme.parent == ROOT:
                name, fragment = (text.replace(example, package.name) for text in (name, fragment))
            found.add(f"{name}git+{location}{fragment}")
    return sorted(found)


def try_out(package: Package, sandbox: Sandbox) -> None:
    siblings = {other.name for other in PACKAGES} - {package.name}
    if unwanted := sandbox.installed().keys() & (ENGINES | siblings):
        raise CheckFailed(f"it pulls in {sorted(unwanted)}")
    sandbox.run(sandbox.python, "-c", f"from {package.module} import *")
    sandbox.run(sandbox.bin / package.name, "--help")
    if package.version not in (said := sandbox.run(sandbox.bin / package.name, "--version")):
        raise CheckFailed(f"--version printed {said!r}, not {package.version}")


def install_with_pip(package: Package, source: str | Path, bundled: bool, scratch: Path) -> None:
    """`bundled` is the pip that `python -m venv` gives, which many users never upgrade."""
    sandbox = Sandbox(scratch, with_pip=bundled)
    newest = [sys.executable, "-m", "pip", "--python", sandbox.python]
    pip = [sandbox.bin / "pip"] if bundled else newest
    sandbox.run(*pip, "install", "--no-compile", source)
    sandbox.run(*UV, "pip", "check")
    try_out(package, sandbox)
    # Whatever it adds to pytest must load without the extras.
    sandbox.run(*UV, "pip", "install", "pytest")
    sandbox.run(sandbox.python, "-m", "pytest", "--fixtures")


def run_suite(package: Package, wheel: Path, sdist: Path, resolution: str, scratch: Path) -> None:
    """Run the sdist's tests on the installed wheel, with its extras."""
    sandbox = Sandbox(scratch)
    # uv takes the lowest versions of direct requirements only, and a wheel's own are not direct.
    declared = package.requirements if resolution == "lowest-direct" else []
    install = [*UV, "pip", "install", "--compile-bytecode"]
    sandbox.run(*install, f"--resolution={resolution}", package.requirement(wheel), *declared)
    try_out(package, sandbox)

    installed = sandbox.installed()
    pins = sandbox.folder / "pins.txt"
    pins.write_text("".join(f"{name}=={version}\n" for name, version in installed.items()))
    tools = [tool for tool in group("test") if name_of(tool) not in installed]
    sandbox.run(*install, "--constraints", pins, *tools)

    with tarfile.open(sdist) as archive:
        archive.extractall(sandbox.folder, filter="data")
    unpacked = sandbox.folder / sdist.name.removesuffix(".tar.gz")
    shutil.rmtree(unpacked / "src")
    options = ["-q", "--numprocesses=auto", "--import-mode=importlib", "-p", "pytester"]
    sandbox.run(sandbox.python, "-m", "pytest", *options, cwd=unpacked)


def resolve_extra(wheel: Path, extra: str, scratch: Path) -> None:
    """An engine weighs gigabytes, so its extra is resolved and not installed."""
    Sandbox(scratch).run(*UV, "pip", "install", "--dry-run", f"{wheel}[{extra}]")


def checks(
    package: Package, url: str, scratch: Path, *, tests: bool
) -> Iterator[tuple[str, Callable[[], None]]]:
    built: list[Path] = []
    yield "build", lambda: built.extend(build(package, scratch))
    if not built:
        return
    wheel, sdist = built
    yield "twine check --strict", partial(check_for_an_index, built, scratch)
    yield "changelog", partial(check_changelog, package)
    from_git: list[str] = []
    yield "READMEs give a git URL", lambda: from_git.extend(git_requirements(package, url))
    both = [("wheel", wheel), *(("git URL", requirement) for requirement in from_git)]
    for pip, bundled, sources in (
        (f"a new venv's pip {ensurepip.version()}", True, [*both, ("folder", package.folder)]),
        (f"pip {importlib.metadata.version('pip')}", False, [*both, ("sdist", sdist)]),
    ):
        for route, source in sources:
            install = partial(install_with_pip, package, source, bundled, scratch)
            yield f"install from the {route} with {pip}", install
    for extra in package.engine_extras:
        yield f"extra [{extra}] resolves", partial(resolve_extra, wheel, extra, scratch)
    if tests:
        # The oldest dependencies have no wheels for the newest Python.
        resolution = "lowest-direct" if IS_OLDEST_PYTHON else "highest"
        suite = partial(run_suite, package, wheel, sdist, resolution, scratch)
        yield f"tests with extras, {resolution} dependencies", suite


def passes(title: str, check: Callable[[], None]) -> bool:
    try:
        check()
    except CheckFailed as error:
        print(f"FAILED {title}\n{error}", flush=True)
        return False
    print(f"ok     {title}", flush=True)
    return True


def keep(files: Iterable[Path]) -> None:
    OUTPUT.mkdir(exist_ok=True)
    for file in files:
        Path(shutil.copy(file, OUTPUT / f".{file.name}")).replace(OUTPUT / file.name)


def main() -> int:
    by_name = {package.name: package for package in PACKAGES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="default: all")
    parser.add_argument("--no-tests", action="store_true", help="leave out the packages' own tests")
    arguments = parser.parse_args()
    names = dict.fromkeys(arguments.packages or by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"no package {', '.join(sorted(unknown))}; choose from {', '.join(by_name)}")

    failures: list[str] = []
    with tempfile.TemporaryDirectory(prefix="dist-") as folder:
        url = snapshot_packages(Path(folder, "repository"))
        for package in map(by_name.__getitem__, names):
            # dist/ is what would be uploaded, so it holds only what passed in the latest run.
            for stale in OUTPUT.glob(f"{package.module}-*"):
                stale.unlink()
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                steps = checks(package, url, Path(scratch), tests=not arguments.no_tests)
                titled = ((f"{package.name}: {title}", check) for title, check in steps)
                failed = [f"FAILED {title}" for title, check in titled if not passes(title, check)]
                if not failed:
                    keep(Path(scratch, "dist").glob(f"{package.module}-*"))
            failures += failed
    print("", *failures or [f"Every check passed. The files are in {OUTPUT}."], sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
