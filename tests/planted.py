"""Plugins written for one test."""

import json
import re
from pathlib import Path

from dshlab.harness import Plugin

HELPERS = """
const burn = (ms) => { for (const end = performance.now() + ms; performance.now() < end; ); }
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
const bare = (service) => service[Symbol.for('cordis.original')]
"""


def source(name, body, inject=()):
    return (
        f"{HELPERS}export const name = {json.dumps(name)}\n"
        f"export const inject = {json.dumps(list(inject))}\n"
        f"export function apply(ctx, config) {{ {body} }}\n"
    )


def plant(folder, name, body, inject=()):
    path = folder / f"planted-{len(list(folder.glob('planted-*')))}.mjs"
    path.write_text(source(name, body, inject), encoding="utf-8")
    return Plugin(path)


def before_step(body, on="ctx", options="{}"):
    return f"{on}.on('agent/pre-step', async ({{ agent }}, next) => {{ {body} }}, {options})"


def on_turn_start(body):
    return f"ctx.on('session/event', (_, event) => {{ if (event.type === 'turn/start') {body} }})"


def make_profile(home, bundles=(), patch="[]", app="sdk"):
    folder = home / "profiles" / "mine"
    folder.mkdir(parents=True)
    listed = ["@deepseek-ai/dsh-base", f"@deepseek-ai/dsh-{app}-app", *bundles]
    manifest = {"name": "mine", "dsh": {"profile": {"bundles": listed}}}
    (folder / "package.json").write_text(json.dumps(manifest), encoding="utf-8")
    (folder / "cordis.patch.yml").write_text(patch, encoding="utf-8")
    return folder


def add_bundle(profile, package, row, files):
    """Install a package as `dsh plugin add` would. Its main file is index.js."""
    manifest = {"name": package, "version": "1.0.0", "type": "module", "main": "index.js"}
    contents = {
        "package.json": json.dumps({**manifest, "dsh": {"bundle": {"patch": "./rows.yml"}}}),
        "rows.yml": json.dumps([{"insert": [{"id": row, "name": package}]}]),
        **files,
    }
    folder = profile / "node_modules" / package
    folder.mkdir(parents=True)
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="utf-8")


def follow(instruction, text):
    """Edit a file as a user would who knows only this sentence and the text below it."""
    if found := re.fullmatch("Create the file (.+) with these lines:", instruction):
        Path(found[1]).write_text(text, encoding="utf-8")
        return
    found = re.fullmatch(
        r"(?:In|Add these lines at the end of) (.+?), (starting|replace|add|insert)(.*)",
        instruction,
    )
    file, action = Path(found[1]), found[2]
    lines = file.read_text(encoding="utf-8-sig").split("\n")
    line, column, *_ = [*map(int, re.findall(r"\d+", found[3])), len(lines), 0]
    if action == "replace":
        lines[line - 1] = lines[line - 1].replace("[]", text)
    elif action == "insert":
        lines[line - 1] = lines[line - 1][: column - 1] + text + lines[line - 1][column - 1 :]
    else:
        lines.insert(line, text)
    file.write_text("\n".join(lines), encoding="utf-8")
