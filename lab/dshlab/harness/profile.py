"""A user's DSH profile, copied into the private home without its credentials."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dshlab.harness.options import Setup
from dshlab.log.errors import LabError

PATCH_FILE = "cordis.patch.yml"

_WEB_APP, _SDK_APP = "@deepseek-ai/dsh-web-app", "@deepseek-ai/dsh-sdk-app"
# Apps that would run a task of their own, or leave when they get none.
_OTHER_APPS = ("@deepseek-ai/dsh-headless", "@deepseek-ai/dsh-acp-app")
_LINKS_TO_INSTALLATION = ".dsh-module-fallback"  # The harness makes these anew for itself.
_SECRET_FILES = shutil.ignore_patterns(".env", ".env.*", ".npmrc", ".credentials*", ".git")
_SECRET_NAME = re.compile(
    r"(keys?|token|secret|password|passwd|passphrase|authorization|cookie|credentials?)$", re.I
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")
_TEXT_TAG = "tag:yaml.org,2002:str"


@dataclass(frozen=True, slots=True)
class BootProfile:
    is_web: bool
    home: Path

    @property
    def name(self) -> str:
        return "web" if self.is_web else "sdk"

    @property
    def folder(self) -> Path:
        return self.home / "profiles" / self.name

    def manifest(self) -> dict[str, Any]:
        """Its package.json, or the stock one if the harness has yet to write it."""
        if (path := self.folder / "package.json").exists():
            manifest: dict[str, Any] = json.loads(path.read_bytes())
            return manifest
        bundles = ["@deepseek-ai/dsh-base", _WEB_APP if self.is_web else _SDK_APP]
        return {"dsh": {"profile": {"bundles": bundles, "patchReload": "startup"}}}


def copy_profile(setup: Setup, home: Path) -> BootProfile:
    """Copy what decides which plugins load and how they behave. Stock profiles need nothing."""
    if setup.profile is None:
        return BootProfile(setup.web, home)
    source = Path(setup.profile).absolute()
    try:
        manifest = json.loads((source / "package.json").read_bytes())
        bundles = [b for b in manifest["dsh"]["profile"]["bundles"] if b not in _OTHER_APPS]
    except (OSError, ValueError, LookupError, TypeError):
        raise LabError(f"{source / 'package.json'} does not list dsh.profile.bundles.") from None
    profile = BootProfile(_WEB_APP in bundles, home)
    if not profile.is_web and _SDK_APP not in bundles:
        bundles.insert(1, _SDK_APP)
    manifest["dsh"]["profile"].update(bundles=bundles, patchReload="startup")

    # A copy, not a link: plugins import the harness's modules from the folders above their own, and
    # must find this release's, or they would get a second set.
    target = profile.folder
    _copy_tree(source.resolve(), target)
    (target / "package.json").unlink()  # If it is a link, do not write through it.
    (target / "package.json").write_text(json.dumps(manifest), encoding="utf-8")
    user_home = source.parents[1]
    if (user_home / ".agent-presets").is_dir():
        _copy_tree((user_home / ".agent-presets").resolve(), home / ".agent-presets")
    scrubber = _Scrubber(source, {user_home: home, Path.home(): home.parent / "user"})
    scrubber.copy(source / PATCH_FILE, target / PATCH_FILE)
    for name in (PATCH_FILE, "settings.yaml"):
        scrubber.copy(user_home / name, home / name)
    for preset_file in home.glob(".agent-presets/*/*.yml"):
        if not preset_file.parent.is_symlink():
            scrubber.copy(preset_file, preset_file)
    return profile


def _copy_tree(source: Path, target: Path) -> None:
    links: list[Path] = []

    def set_aside(folder: str, names: list[str]) -> set[str]:
        skipped = {*_SECRET_FILES(folder, names), _LINKS_TO_INSTALLATION}
        linked = {name for name in names if Path(folder, name).is_symlink()} - skipped
        links.extend(Path(folder, name) for name in linked)
        return skipped | linked

    shutil.copytree(source, target, ignore=set_aside)
    for link in links:
        if _LINKS_TO_INSTALLATION in link.readlink().parts or not link.exists():
            continue
        real, copy = link.resolve(), target / link.relative_to(source)
        if real.is_relative_to(source):
            copy.symlink_to(target / real.relative_to(source), link.is_dir())
        elif link.is_dir():  # A plugin under development, installed with `link:`.
            copy.symlink_to(real, target_is_directory=True)
        else:
            shutil.copyfile(real, copy)


@dataclass(frozen=True, slots=True)
class _Scrubber:
    """Copies settings, with secrets replaced and the user's folders swapped for private ones."""

    profile: Path
    private_folders: dict[Path, Path]

    def copy(self, source: Path, target: Path) -> None:
        if not source.is_file():
            return
        try:  # As nodes, which keep the harness's `!!js` tags.
            document = yaml.compose(source.read_bytes(), yaml.SafeLoader)
        except yaml.YAMLError:
            raise LabError(f"{source} is not valid YAML.") from None
        if document is None:
            return
        if isinstance(document, yaml.MappingNode):  # Settings: these sections choose the endpoint.
            document.value = [(k, v) for k, v in document.value if "llm-" not in str(k.value)]
        self._scrub(document, "", source.parent, set())
        target.unlink(missing_ok=True)
        target.write_text(yaml.serialize(document), encoding="utf-8")

    def _scrub(self, node: yaml.Node, key: str, folder: Path, seen: set[tuple[int, str]]) -> None:
        if (id(node), key) in seen:  # An alias.
            return
        seen.add((id(node), key))
        if isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                self._scrub(value, str(name.value), folder, seen)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._scrub(item, key, folder, seen)
        elif node.tag == _TEXT_TAG and node.value:
            node.value = self._scrubbed(key, node.value, folder)

    def _scrubbed(self, key: str, value: str, folder: Path) -> str:
        if _SECRET_NAME.search(key):
            return "dummy"
        if key == "name":  # A plugin's module. Those outside the profile are loaded in place.
            module = Path(os.path.normpath(folder / value))
            is_outside = value.startswith(("./", "../")) and not module.is_relative_to(self.profile)
            return module.as_uri() if is_outside else value
        for real, private in self.private_folders.items():
            if Path(value).is_relative_to(real):
                return str(private / Path(value).relative_to(real))
        return _URL_PASSWORD.sub("", value)
