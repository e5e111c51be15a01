"""Waits whose right answer is known, as `blame` records them."""

from dshlab.recorder.timeline import Frame, Hold, Site, StackSample, Timeline
from dshlab.recorder.trace import PluginInfo, Wait

PLUGINS = [
    PluginInfo("stock", "stock", "stock", "stock", "stock"),
    PluginInfo("a", "a", "a", "file", "a.mjs"),
    PluginInfo("w", "w", "w", "file", "w.mjs", replaces=("tokenMeter._fold",)),
    PluginInfo("lab", "lab", "lab", "lab", "lab"),
]
SITES = [
    Site("agent/pre-step", None, "stock", is_listener=True),
    Site("agent/pre-step", None, "a", is_listener=True),
    Site("session/flush", 1, "stock", is_listener=True),
    Site("sessionQuery.readSession", None, "w"),
    Site("agent/pre-step", None, "w", is_listener=True),
    Site("apply", None, "a"),
]
STOCK, A, STOCK_UNDER_A, CALL_BY_W, W, APPLY_OF_A = range(6)


def wait(*stretches, state="cold", outcome="completed", calls=(), thrower=None, **fields):
    """Each stretch is (ms, site, stack): frames from the outside in, written owner:function."""
    frames, holds, samples, now_ms = [Frame(None, "(root)", "", 0, None)], [], [], 0
    for ms, site, stack in stretches:
        parent = 0
        for owner, _, function in (frame.rpartition(":") for frame in stack.split()):
            function = {"idle": "(idle)", "gc": "(garbage collector)"}.get(function, function)
            file = {"lab": "dshlab/tracer.mjs", "": ""}.get(owner, f"{owner}.js")
            frames.append(Frame(parent, function, file, 1, None if owner in ("", "lib") else owner))
            parent = len(frames) - 1
        holds.append(Hold(site, now_ms))
        ticks = range(ms) if ms < 200 else sorted({*range(0, ms, 100), ms - 1})
        samples += [StackSample(parent, now_ms + tick + 0.5) for tick in ticks]
        now_ms += ms
    timeline = Timeline(now_ms, SITES, holds, list(calls), frames, samples, thrower, False)
    prestep_ms = now_ms if state in ("cold", "warm", "long") and outcome == "completed" else None
    return Wait(
        kind=state, ms=now_ms, outcome=outcome, prestep_ms=prestep_ms, timeline=timeline, **fields
    )
