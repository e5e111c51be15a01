"""The copy of a user's DSH profile, and of the home's settings, without their secrets."""

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from dshlab.harness.builds.build import Build
from dshlab.harness.home.config_files import Parsed, parse_as_harness
from dshlab.harness.home.mirror import ROOT_MARK, Copy, Item, TextFile
from dshlab.harness.home.scrubbing import Scrubber, without_url_secrets
from dshlab.harness.home.settings_files import (
    is_backup,
    notes_on_secrets,
    scrubbed_file,
    settings_kind,
)
from dshlab.harness.home.trees import Tree
from dshlab.harness.profiles import PATCH_NAME, bundles_of, home_of, read_manifest, rows_in
from dshlab.log.errors import LabError
from dshlab.text import count

SETTINGS = (PATCH_NAME, "settings.yaml", ".agent-presets")  # Of the home.
_HOME_SETTINGS = "dsh/settings.yaml"

_WEB_APP, _SDK_APP = "@deepseek-ai/dsh-web-app", "@deepseek-ai/dsh-sdk-app"
_SERVES_SDK = (_SDK_APP, "@deepseek-ai/dsh-sdk-minimal")
# Apps that would run a task of their own, or leave when they get none.
_OTHER_APPS = ("@deepseek-ai/dsh-headless", "@deepseek-ai/dsh-acp-app")
_LISTS_PACKAGES = ("package.json", "compatibility.json")
# The harness makes its links to the installation anew.
_LEFT_OUT = re.compile(r"/(\.dsh-module-fallback|\.git|\.bin|pnpm-lock\.yaml|package-lock\.json)$")
# The lab reads the logs that the copy writes, so a row for the SQLite store gets the usual one.
_STORE = "@deepseek-ai/dsh-session-persistence-"
_MODEL_SECTION = re.compile(r"llm-(deepseek(-account|-api-key)?|pi-ai)")  # They set the endpoint.


@dataclass(frozen=True, slots=True)
class BootProfile:
    is_web: bool
    manifest: dict[str, Any] | None = None  # Its package.json. None leaves that to the harness.
    files: dict[str, Item] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # Sentences for the user.
    unreadable: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "web" if self.is_web else "sdk"

    @property
    def folder(self) -> str:
        return f"dsh/profiles/{self.name}"

    @property
    def stock_manifest(self) -> dict[str, Any]:
        bundles = ["@deepseek-ai/dsh-base", _WEB_APP if self.is_web else _SDK_APP]
        return {"dsh": {"profile": {"bundles": bundles, "patchReload": "startup"}}}


def private_folders(profile: Path, boot_folder: str) -> dict[PurePath, str]:
    """Where paths in settings and stored data lead instead."""
    swaps = {profile: boot_folder, home_of(profile): "dsh", Path.home(): "user"}
    return {real: f"{ROOT_MARK}/{private}" for real, private in swaps.items() if real}


def plan_profile(source: Path, build: Build) -> BootProfile:
    """What decides which plugins load and how they behave."""
    manifest = _manifest(source)
    profile = BootProfile(_WEB_APP in manifest["dsh"]["profile"]["bundles"], manifest)

    home = home_of(source)

    def is_left_out(name: str) -> bool:
        return name == "/package.json" or bool(_LEFT_OUT.search(name))

    # A copy, not a link: plugins import the harness's modules from the folders above their own, and
    # must find this build's. Only a plugin under development, installed with `link:`, stays put.
    places = {profile.folder: source} | {f"dsh/{name}": home / name for name in SETTINGS if home}
    trees = [
        Tree(real, to, leaves_out=is_left_out, keeps_link=_is_package).planned()
        for to, real in places.items()
    ]
    unreadable = tuple(name for tree in trees for name in tree.unreadable)
    for name, real in {**places, f"{profile.folder}/{PATCH_NAME}": source / PATCH_NAME}.items():
        if name in unreadable:
            raise LabError(f"Cannot read {real}.")
    files = {n: item for t in trees for n, item in t.items.items() if not _leads_to_harness(item)}
    backups = [name for name in files if is_backup(name)]  # They hold old secrets.
    files = {name: item for name, item in files.items() if name not in backups}
    settings = _Settings(source, profile.folder)
    files |= settings.scrubbed(files, build)

    def shown(name: str) -> str:
        return name.replace(profile.folder, f"profiles/{source.name}", 1)

    secrets = [*backups, *(name for tree in trees for name in tree.secrets)]
    replaced = {shown(name): names for name, names in settings.replaced.items()}
    notes = (*notes_on_secrets([*map(shown, secrets)], replaced), *settings.notes)
    return replace(profile, files=files, left_out=notes, unreadable=unreadable)


def _manifest(source: Path) -> dict[str, Any]:
    text = json.dumps(read_manifest(source, "utf-8"), ensure_ascii=False, indent=1)
    manifest: dict[str, Any] = json.loads(without_url_secrets(text))
    bundles = [without_url_secrets(b) for b in bundles_of(source) if b not in _OTHER_APPS]
    if not {_WEB_APP, *_SERVES_SDK} & {*bundles}:
        bundles.insert(1, _SDK_APP)
    manifest["dsh"]["profile"].update(bundles=bundles, patchReload="startup")
    return manifest


def _is_package(name: str) -> bool:
    return re.search(r"/node_modules/(@[^/]+/)?[^@/][^/]*$", name) is not None


def _leads_to_harness(item: Item) -> bool:
    """A link to a package of the user's DSH, which would be a second set beside this build's."""
    target = Path(getattr(item, "leads_to", ""))
    return target.is_absolute() and "/node_modules/@deepseek-ai/" in target.as_posix()


@dataclass(slots=True)
class _Settings:
    """YAML is parsed by the harness itself, and is written as JSON, which is YAML too."""

    profile: Path
    boot_folder: str
    replaced: dict[str, set[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def scrubbed(self, files: dict[str, Item], build: Build) -> dict[str, Item]:
        home = home_of(self.profile) or self.profile
        patches = {f"{self.boot_folder}/{PATCH_NAME}": self.profile, f"dsh/{PATCH_NAME}": home}
        copies = {
            name: (item, kind)
            for name, item in files.items()
            if isinstance(item, Copy) and Path(name).name not in _LISTS_PACKAGES
            if (
                kind := "yaml"
                if name in (*patches, _HOME_SETTINGS)
                else settings_kind(name, item.source)
            )
        }
        yamls = {name: Path(item.source) for name, (item, kind) in copies.items() if kind == "yaml"}
        parsed = parse_as_harness(yamls.values(), build, yamls.get(_HOME_SETTINGS))
        swaps, swapped = private_folders(self.profile, self.boot_folder), set[PurePath]()
        clean: dict[str, Item] = {}
        for name, (item, kind) in copies.items():
            scrubber = Scrubber(swaps, folders_swapped=swapped)
            read = parsed[yamls[name]] if name in yamls else None
            if read and name in patches:
                if read.fault:
                    raise LabError(
                        f"{item.source} is not valid YAML, so DSH would not start: {read.fault}."
                    )
                _anchor_modules(read.value, patches[name], self.profile)
                _use_plain_logs(read.value)
            if read and name == _HOME_SETTINGS:
                clean[name] = self._of_home(read, scrubber)
            elif read and not read.fault:
                clean[name] = _as_yaml(scrubber.scrubbed(read.value))
            else:  # A fault stays, for whoever reads the file to judge.
                clean[name] = scrubbed_file(item, "text" if read else kind, scrubber)
            self.replaced[name] = scrubber.replaced
        if outside := [path for path in swapped if not path.is_relative_to(home)]:
            self.notes.append(
                f"Your settings name {count(len(outside), 'path')} outside the DSH home. "
                "Plugins found nothing there."
            )
        return clean

    def _of_home(self, read: Parsed, scrubber: Scrubber) -> TextFile:
        if read.fault:  # Some releases start all the same, so this one is given a fault to meet.
            self.notes.append(f"Your settings.yaml is not valid YAML: {read.fault}.")
            return TextFile("]\n")
        if not isinstance(read.value, dict):
            return _as_yaml(scrubber.scrubbed(read.value))
        if models := [*filter(_MODEL_SECTION.fullmatch, read.value)]:
            self.notes.append(f"The mock model replaces {', '.join(models)} of settings.yaml.")
        # A section is named for its plugin, and so is no secret.
        return _as_yaml(
            {
                section: scrubber.scrubbed(values, "" if isinstance(values, dict) else section)
                for section, values in read.value.items()
                if section not in models
            }
        )


def _as_yaml(value: object) -> TextFile:
    text = "" if value is None else json.dumps(value, indent=1)
    return TextFile(re.sub(r"Infinity(?=,?$)", ".inf", text, flags=re.MULTILINE))


def _use_plain_logs(rows: object) -> None:
    """`plugins/rows.cjs` then gives the row its config, which also drops a `storage: sqlite`."""
    for row in rows_in(rows):
        if row.get("name") == f"{_STORE}sqlite":
            row["name"] = f"{_STORE}jsonl"


def _anchor_modules(rows: object, folder: Path, profile: Path) -> None:
    """A plugin that a patch names by a path outside the profile is loaded in place."""
    for row in rows_in(rows):
        if str(row.get("name")).startswith(("./", "../")):
            module = Path(os.path.normpath(folder / row["name"]))
            if folder != profile or not module.is_relative_to(profile):
                row["name"] = module.as_uri()
