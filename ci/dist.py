"""Prove that each package stands alone, on the running Python. `nox -s dist` runs this.

Every check gets a new environment and a working folder outside the checkout.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from workspace import ENGINES, PACKAGES, PYTHONS, ROOT, Package, group, name_of

sys.path.insert(0, str(ROOT / "tests"))

from testbed.snapshot import snapshot_packages

UV = [find_uv_bin(), "--quiet"]
IS_OLDEST_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}" == PYTHONS[0]


class CheckFailed(Exception):
    pass


class Sandbox:
    """An empty environment. It is first on PATH for what runs in it, as if activated."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.bin = self.folder / "venv" / "bin"
        self.python = self.bin / "python"
        self.run(*UV, "venv", "--python", sys.executable, "venv")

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
    out = scratch / "dist" / package.name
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


def try_out(package: Package, sandbox: Sandbox) -> None:
    siblings = {other.name for other in PACKAGES} - {package.name}
    if unwanted := sandbox.installed().keys() & (ENGINES | siblings):
        raise CheckFailed(f"it pulls in {sorted(unwanted)}")
    sandbox.run(sandbox.python, "-c", f"from {package.module} import *")
    sandbox.run(sandbox.bin / package.name, "--help")
    if package.version not in (said := sandbox.run(sandbox.bin / package.name, "--version")):
        raise CheckFailed(f"--version printed {said!r}, not {package.version}")


def install_with_pip(package: Package, source: str | Path, scratch: Path) -> None:
    sandbox = Sandbox(scratch)
    pip = [sys.executable, "-m", "pip", "--python", sandbox.python]
    sandbox.run(*pip, "install", "--no-compile", source)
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


def checks(package: Package, url: str, scratch: Path) -> Iterator[tuple[str, Callable[[], None]]]:
    built: list[Path] = []
    yield "build", lambda: built.extend(build(package, scratch))
    if not built:
        return
    wheel, sdist = built
    from_git = f"{package.name} @ git+{url}#subdirectory=packages/{package.folder.name}"
    sources = {"folder": package.folder, "wheel": wheel, "sdist": sdist, "git URL": from_git}
    for route, source in sources.items():
        yield f"pip install from the {route}", partial(install_with_pip, package, source, scratch)
    # The oldest dependencies have no wheels for the newest Python.
    resolution = "lowest-direct" if IS_OLDEST_PYTHON else "highest"
    suite = partial(run_suite, package, wheel, sdist, resolution, scratch)
    yield f"tests with extras, {resolution} dependencies", suite
    for extra in package.engine_extras:
        yield f"extra [{extra}] resolves", partial(resolve_extra, wheel, extra, scratch)


def main() -> int:
    by_name = {package.name: package for package in PACKAGES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="default: all")
    names = parser.parse_args().packages or list(by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"no package {', '.join(sorted(unknown))}; choose from {', '.join(by_name)}")

    failures = []
    with tempfile.TemporaryDirectory(prefix="dist-") as folder:
        scratch = Path(folder)
        url = snapshot_packages(scratch / "repository")
        for name in names:
            for title, check in checks(by_name[name], url, scratch):
                try:
                    check()
                except CheckFailed as error:
                    failures.append(f"FAILED {name}: {title}")
                    print(f"{failures[-1]}\n{error}", flush=True)
                else:
                    print(f"ok     {name}: {title}", flush=True)
    print("", *failures or ["Every check passed."], sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
