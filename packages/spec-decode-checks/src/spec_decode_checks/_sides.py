"""From the options of a run to the two sides that they describe."""

import math
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ._engines.adapter import adapter_kwargs
from ._engines.host import Hosts
from ._engines.interpreter import ensure_usable, find_python
from ._engines.launch import Launcher, offline_launcher, server_launcher
from ._engines.registry import SERVER_KINDS, importable_name, server_kind
from ._model.errors import UsageError
from ._model.options import PathLike, Variables, has_sources, with_defaults
from ._model.side import Role, Side
from ._secrets import MASK, Secrets, has_a_mask
from ._sources.branch import Branch, sources_of

_EXAMPLE = '{"method": "ngram", "num_speculative_tokens": 3}'


class SideOptions(NamedTuple):
    """What is given for one side alone."""

    url: str | None = None
    kwargs: Mapping[str, Any] | None = None
    env: Variables | None = None
    python: PathLike | None = None
    engine: str | type | None = None
    model: PathLike | None = None

    @property
    def starts_an_engine(self) -> bool:
        return bool(self.kwargs or self.env or self.python)


class Sides:
    def __init__(self, **given: Any) -> None:
        self.options = options = with_defaults(**given)
        self.model, self.speculative_config = options["model"], options["speculative_config"]
        self.candidate, self.reference = (
            SideOptions(*(given.get(f"{role}_{name}") for name in SideOptions._fields))
            for role in ("candidate", "reference")
        )
        self._hosts, self._copies = Hosts(), ExitStack()

    def close(self) -> None:
        with self._copies:
            self._hosts.close()

    @cached_property
    def branch(self) -> Branch | None:
        if not has_sources(self.options):
            return None
        for own in (self.reference, self.candidate):
            if own.url or own.python or (own.engine or self.options["engine"]) != "vllm":
                raise UsageError(
                    "two sources are compared by offline vLLM in this Python: drop the URLs, "
                    "--engine and the like, and run the command from the environment to use"
                )
        return Branch(sources_of(self.options), self._copies)

    @cached_property
    def secrets(self) -> Secrets:
        secrets = Secrets()
        secrets.add(self.options["api_key"], is_credential=True)
        secrets.learn(
            [{"model": self.model}, self.speculative_config, self.options["engine_kwargs"]]
        )
        for role in ("candidate", "reference"):
            own: SideOptions = getattr(self, role)
            secrets.learn([{"model": [own.url, own.model]}, own.kwargs])
            with suppress(UsageError):  # it comes again when the side is made
                secrets.learn_variables(_variables(role, own.env))
        return secrets

    @cached_property
    def log_path(self) -> Path:
        path = self.options["log"]
        if path is None:
            descriptor, path = tempfile.mkstemp(prefix="spec-decode-checks-", suffix=".log")
            os.close(descriptor)
        try:
            Path(path).open("ab").close()
        except OSError as error:
            raise UsageError(f"cannot write the log {path}: {error.strerror}") from None
        return Path(path)

    def both(self) -> tuple[Launcher, Launcher]:
        """The reference and the candidate."""
        branch = self.branch
        urls = [own.url for own in (self.reference, self.candidate) if own.url]
        models = (own.model for own in (self.reference, self.candidate) if not own.url)
        if len(urls) == 1 and self.model is None and not any(models):
            raise UsageError("one URL is missing: give --reference-url and --candidate-url")
        if len(urls) == 2:
            self._ensure_no_engine_options()
        if not urls and self._side("reference") == self._side("candidate"):
            raise UsageError(
                "--speculative-config is missing, or the same for both sides, and nothing else "
                f"tells them apart: give one such as {_EXAMPLE}, --base or --candidate-kwargs"
            )
        reference, candidate = self._launcher("reference"), self._launcher("candidate")
        of_reference, of_candidate = reference.side, candidate.side
        is_another_model = (
            of_reference.model and of_candidate.model and of_reference.model != of_candidate.model
        )
        if of_reference.url and of_reference.url == of_candidate.url and not is_another_model:
            raise UsageError(
                f"both URLs are {of_reference.url}: start a second server, name two of its "
                "models with --reference-model and --candidate-model, or use `record`"
            )
        if not urls and _arguments(of_reference) == _arguments(of_candidate):
            candidate = replace(candidate, has_the_references_arguments=True)
        if branch:
            return branch.as_reference(reference), branch.as_candidate(candidate)
        return reference, candidate

    def one(self, role: Role) -> Launcher:
        """The other side's options are ignored, so that one line can serve both recordings."""
        if getattr(self, role).url:
            self._ensure_no_engine_options()
        elif role == "candidate" and self.model and self.speculative_config is None:
            both = (self.candidate, self.reference)
            either = any(own.starts_an_engine or own.engine or own.model for own in both)
            if not (either or self.options["engine_kwargs"]):
                raise UsageError(
                    "--speculative-config is missing: give the candidate's as JSON, or what else "
                    "sets it apart as --candidate-kwargs, --candidate-env or --candidate-python"
                )
        return self._launcher(role)

    def _ensure_no_engine_options(self) -> None:
        if self.model or self.speculative_config or self.options["engine_kwargs"]:
            raise _server_keeps_its_settings(
                "a MODEL with --speculative-config and --engine-kwargs"
            )

    def _launcher(self, role: Role) -> Launcher:
        options, timeout = self.options, self.options["timeout"]
        if not 0 < timeout < math.inf:
            raise UsageError(f"the time-out is {timeout}: give a number of seconds above 0")
        own: SideOptions = getattr(self, role)
        if not own.url:
            ensure_usable(side := self._side(role))
            return offline_launcher(side, self._hosts, self.log_path, timeout, self.secrets)
        if own.starts_an_engine or (role == "candidate" and self.speculative_config):
            raise _server_keeps_its_settings(f"the {role}'s own arguments")
        if options["concurrency"] < 1:
            raise UsageError(f"--concurrency is {options['concurrency']}: give 1 or more")
        # "vllm" is the default, and so says nothing of a URL.
        is_a_kind = options["engine"] != "vllm" and str(options["engine"]).lower() in SERVER_KINDS
        kind = server_kind(own.engine or (options["engine"] if is_a_kind else None))
        side = Side(url=own.url, engine=kind, model=os.fspath(own.model or ""))
        return server_launcher(side, options, self.secrets)

    def _side(self, role: Role) -> Side:
        own: SideOptions = getattr(self, role)
        if (model := own.model or self.model) is None:
            raise UsageError("nothing to check: give a MODEL, or the URL of each server")
        engine = importable_name(own.engine or self.options["engine"])
        kwargs = _settings("engine", self.options["engine_kwargs"]) | _settings(role, own.kwargs)
        if (adapter := self.options["lora"]) is not None:
            if engine != "vllm":
                raise UsageError("only vLLM takes --lora: merge the adapter into the model instead")
            kwargs = adapter_kwargs(Path(adapter)) | kwargs
        config = kwargs.pop("speculative_config", None)
        if role == "candidate" and self.speculative_config is not None:
            if "speculative_config" in (own.kwargs or {}):
                raise UsageError("the candidate has two speculative configs: give one")
            config = self.speculative_config
        if config is not None and not (isinstance(config, Mapping) and config):
            raise UsageError(f"the speculative config is {config!r}: give one such as {_EXAMPLE}")
        env = _variables(role, own.env)
        folders = [Path(each) for each in env.get("PYTHONPATH", "").split(os.pathsep) if each]
        if folders and MASK not in env["PYTHONPATH"] and not any(map(Path.exists, folders)):
            # Python would import the installed engine instead, and that agrees with itself.
            raise UsageError(f"the {role}'s PYTHONPATH, {folders[0]}, does not exist: correct it")
        given = {"MODEL": model, **kwargs, **(config or {}), **env}
        if withheld := [name for name, value in given.items() if has_a_mask(value)]:
            raise UsageError(
                f"the {role}'s {withheld[0]} has {MASK}, which a report writes for a value that "
                "may be secret: put that value in its place"
            )
        source = self.branch.sources[role] if self.branch else None
        return Side(
            source=source and str(source.folder),
            base=(source and source.commit) or None,
            model=os.fspath(model),
            engine=engine,
            speculative_config=None if config is None else dict(config),
            kwargs=kwargs,
            env=env,
            python=None if own.python is None else find_python(own.python),
        )


def _arguments(side: Side) -> tuple[object, ...]:
    """All that sets it apart but its code."""
    env = {name: value for name, value in side.env.items() if name != "PYTHONPATH"}
    return side.model, side.engine, side.speculative_config, side.kwargs, env


def _server_keeps_its_settings(other: str) -> UsageError:
    return UsageError(
        f"a server keeps the settings that it started with: give a URL, or {other}, not both"
    )


def _settings(whose: str, given: object) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise UsageError(f"the {whose} arguments are {given!r}: give a mapping of names to values")
    if "model" in (given or {}):
        raise UsageError(f"the {whose} arguments hold 'model': give it on its own instead")
    return dict(given or {})


def _variables(role: Role, given: Variables | None) -> dict[str, str]:
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    variables = {}
    for number, item in enumerate([given] if isinstance(given, str) else given or (), 1):
        name, equals, value = str(item).partition("=")
        if not (equals and name.isidentifier()) or "\0" in value:
            # Without a name, nothing says whether it is a secret.
            shown = repr(name) if equals or name.isupper() else f"number {number}"
            raise UsageError(f"the {role}'s variable {shown} is not NAME=VALUE: write it so")
        variables[name] = value
    return variables
