"""What the pyproject.toml files say, for noxfile.py and dist.py."""

import re
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
ENGINES = {"torch", "transformers", "triton", "vllm"}


def read_pyproject(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def name_of(requirement: str) -> str:
    return re.sub(r"[_.]", "-", re.split(r"[^\w.-]", requirement, maxsplit=1)[0]).lower()


def group(name: str) -> list[str]:
    return read_pyproject(ROOT)["dependency-groups"][name]


class Package:
    def __init__(self, folder: Path) -> None:
        project = read_pyproject(folder)["project"]
        self.folder = folder
        self.name = project["name"]
        self.version = project["version"]
        self.module = self.name.replace("-", "_")
        self.pythons = re.findall(r"Python :: (3\.\d+)", " ".join(project.get("classifiers", [])))
        extras = project.get("optional-dependencies", {})
        # An engine comes from ci/requirements, never from an extra: that would replace the build.
        self.engine_extras = [
            e for e, needs in extras.items() if ENGINES & set(map(name_of, needs))
        ]
        self.light_extras = [extra for extra in extras if extra not in self.engine_extras]
        self.requirements = project.get("dependencies", []) + [
            need for extra in self.light_extras for need in extras[extra]
        ]

    def requirement(self, source: Path | None = None) -> str:
        """The package, from its folder or another source, with the extras that are no engine."""
        extras = f"[{','.join(self.light_extras)}]" if self.light_extras else ""
        return f"{source or self.folder}{extras}"


PACKAGES = [Package(path.parent) for path in sorted(ROOT.glob("packages/*/pyproject.toml"))]
PYTHONS = sorted({v for package in PACKAGES for v in package.pythons}, key=lambda v: int(v[2:]))
