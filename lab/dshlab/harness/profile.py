"""The copy of a user's DSH profile, and of the home's settings, without their secrets."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from dshlab.harness.builds import Build
from dshlab.harness.config_files import read_config
from dshlab.harness.mirror import ROOT_MARK, Copy, Item, TextFile
from dshlab.harness.patch_edits import PATCH_NAME
from dshlab.harness.scrubbing import LARGEST_SCRUBBED_BYTES, Scrubber, without_url_secrets
from dshlab.harness.trees import Tree
from dshlab.log.errors import LabError
from dshlab.text import count

SETTINGS = (PATCH_NAME, "settings.yaml", ".agent-presets")  # Of the home.

_WEB_APP, _SDK_APP = "@deepseek-ai/dsh-web-app", "@deepseek-ai/dsh-sdk-app"
_SERVES_SDK = (_SDK_APP, "@deepseek-ai/dsh-sdk-minimal")
# Apps that would run a task of their own, or leave when they get none.
_OTHER_APPS = ("@deepseek-ai/dsh-headless", "@deepseek-ai/dsh-acp-app")
_LISTS_PACKAGES = ("package.json", "compatibility.json")
# The harness makes its links to the installation anew. Old copies of settings hold their secrets.
_LEFT_OUT = re.compile(
    r"/(\.dsh-module-fallback|\.git|\.bin|pnpm-lock\.yaml|package-lock\.json)$"
    r"|^(?!.*/node_modules/).*(\.ya?ml|\.json)[^/]*(\.bak|backup|\.orig|\.old|\.tmp|~|\d)[^/]*$"
)


@dataclass(frozen=True, slots=True)
class BootProfile:
    is_web: bool
    manifest: dict[str, Any] | None = None  # Its package.json. None leaves that to the harness.
    files: dict[str, Item] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # Sentences for the user.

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


def home_of(profile: Path) -> Path | None:
    """The DSH home that holds a profile, if it is in one."""
    home = profile.parent.parent
    return home if profile.parent.name == "profiles" and home != Path.home() else None


def private_folders(profile: Path, boot_folder: str) -> dict[PurePath, str]:
    """Where paths in settings and stored data lead instead."""
    swaps = {profile: boot_folder, home_of(profile): "dsh", Path.home(): "user"}
    return {real: f"{ROOT_MARK}/{private}" for real, private in swaps.items() if real}


def plan_profile(source: Path, build: Build) -> BootProfile:
    """What decides which plugins load and how they behave."""
    manifest = _manifest(source)
    profile = BootProfile(_WEB_APP in manifest["dsh"]["profile"]["bundles"], manifest)

    def is_left_out(name: str) -> bool:
        return name == "/package.json" or bool(_LEFT_OUT.search(name))

    # A copy, not a link: plugins import the harness's modules from the folders above their own, and
    # must find this build's. Only a plugin under development, installed with `link:`, stays put.
    files = (
        Tree(source, profile.folder, leaves_out=is_left_out, keeps_link=_is_package).planned().items
    )
    for name in [name for name in files if _leads_to_harness(files[name])]:
        del files[name]
    home = home_of(source)
    for name in SETTINGS if home else ():
        files |= Tree(Path(home or "", name), f"dsh/{name}", leaves_out=is_left_out).planned().items

    scrubber = Scrubber(private_folders(source, profile.folder))
    for name, item in list(files.items()):
        is_settings = name.endswith((".yml", ".yaml", ".json")) and "/node_modules/" not in name
        if is_settings and isinstance(item, Copy):
            files[name] = _scrubbed(name, item, source, scrubber, build)
    return BootProfile(profile.is_web, manifest, files, tuple(_notes(scrubber, home or source)))


def _manifest(source: Path) -> dict[str, Any]:
    try:
        text = (source / "package.json").read_text(encoding="utf-8-sig")
        manifest: dict[str, Any] = json.loads(without_url_secrets(text))
        bundles = [b for b in manifest["dsh"]["profile"]["bundles"] if b not in _OTHER_APPS]
    except json.JSONDecodeError as error:
        raise LabError(f"{source / 'package.json'} is not valid JSON: {error}.") from None
    except (OSError, ValueError, LookupError, TypeError):
        raise LabError(f"{source / 'package.json'} does not list dsh.profile.bundles.") from None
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


def _scrubbed(name: str, item: Copy, profile: Path, scrubber: Scrubber, build: Build) -> Item:
    """It is written as JSON, which is YAML too."""
    file, is_of_home = Path(item.source), name.count("/") == 1
    is_patch = name.endswith(f"/{PATCH_NAME}") and (is_of_home or name.count("/") == 3)
    is_data = file.suffix == ".json" and file.stat().st_size > LARGEST_SCRUBBED_BYTES
    if is_data or file.name in _LISTS_PACKAGES:
        return item
    try:
        settings = read_config(file, build)
    except LabError:
        if is_patch or is_of_home:
            raise
        return TextFile(scrubber.scrubbed(file.read_text(encoding="utf-8", errors="replace")))
    if is_patch:
        _anchor_modules(settings, profile.parent.parent if is_of_home else profile, profile)
    if is_of_home and isinstance(settings, dict):
        # A section is named for its plugin, and so is no secret. Those of models set the endpoint.
        settings = {
            section: scrubber.scrubbed(values, "" if isinstance(values, dict) else section)
            for section, values in settings.items()
            if "llm-" not in section
        }
    else:
        settings = scrubber.scrubbed(settings)
    return TextFile("" if settings is None else json.dumps(settings, indent=1))


def _anchor_modules(rows: object, folder: Path, profile: Path) -> None:
    """A plugin that a patch names by a path outside the profile is loaded in place."""
    for row in (row for row in rows if isinstance(row, dict)) if isinstance(rows, list) else ():
        if str(row.get("name")).startswith(("./", "../")):
            module = Path(os.path.normpath(folder / row["name"]))
            if folder != profile or not module.is_relative_to(profile):
                row["name"] = module.as_uri()
        _anchor_modules(
            row.get("insert") or (row.get("group") and row.get("config")), folder, profile
        )


def _notes(scrubber: Scrubber, home: Path) -> Iterator[str]:
    if scrubber.secrets_replaced:
        yield f"Your settings were copied without {count(scrubber.secrets_replaced, 'secret')}."
    if outside := [path for path in scrubber.folders_swapped if not path.is_relative_to(home)]:
        yield (
            f"Your settings name {count(len(outside), 'path')} outside the DSH home. "
            "Plugins found nothing there."
        )
