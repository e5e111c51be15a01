"""Attribution and verdicts, on traces whose right answer is known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab.studies.blame.analysis.attribution import attribute
from dshlab.studies.blame.analysis.intervention import Rerun, judge
from dshlab.studies.blame.measuring.sources import Sources, short_name
from dshlab.studies.blame.records import (
    Frame,
    Hold,
    Observation,
    PluginInfo,
    ServiceCall,
    Site,
    StackSample,
    TurnTrace,
)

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
]
STOCK, A, STOCK_UNDER_A, CALL_BY_W = range(4)


def observed(*stretches, calls=(), outcome="completed"):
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
        samples += [StackSample(parent, now_ms + tick + 0.5) for tick in range(ms)]
        now_ms += ms
    trace = TurnTrace(
        now_ms, SITES, holds, list(calls), frames, samples, None, calls_truncated=False
    )
    prestep_ms = now_ms if outcome == "completed" else None
    return attribute(
        Observation(
            state="cold",
            stage="turn",
            outcome=outcome,
            prestep_ms=prestep_ms,
            plugins=PLUGINS,
            trace=trace,
        )
    )


def charged(turn):
    return {row.plugin: row.charged_ms for row in turn.plugins}


@pytest.mark.parametrize(
    ("site", "stack", "culprit"),
    [
        (A, "idle", "a"),
        (A, "lib:continuation", "a"),
        (STOCK_UNDER_A, "stock:write", "a"),
        (STOCK, "a:timer lib:helper", "a"),
        (STOCK, "a:listener lab:nextListener stock:listener", "stock"),
        (STOCK, "stock:measure w:wrapper", "w"),
        (STOCK, "stock:measure w:wrapper lib:snapshot", "w"),
        (STOCK, "stock:measure w:wrapper lib:_fold lib:price", "stock"),
        (A, "a:listener lib:measure w:wrapper lib:_fold", "a"),
    ],
)
def test_time_goes_to_whoever_asked_for_the_work(site, stack, culprit):
    assert charged(observed((10, site, stack))) == {culprit: 10}


def test_self_time_stays_with_the_listener_while_the_charge_moves():
    turn = observed(
        (30, STOCK, "a:timer"), (5, STOCK, "gc"), (10, STOCK, "idle"), (2, None, "idle")
    )
    (listener,) = turn.listeners
    assert (listener.self_ms, listener.cpu_ms, listener.wait_ms) == (45, 35, 10)
    assert listener.others_ms == 35
    assert charged(turn) == {"a": 35, "stock": 10}
    assert turn.unattributed_ms == 2


def test_a_background_call_takes_its_continuations_but_not_the_holders_own_work():
    stretches = (20, STOCK, "lib:decode"), (7, STOCK, "stock:measure"), (3, STOCK, "idle")
    calls = [ServiceCall(CALL_BY_W, 0, 25), ServiceCall(CALL_BY_W, 10, None)]
    turn = observed(*stretches, calls=calls)
    assert charged(turn) == {"w": 20, "stock": 10}
    assert [(call.count, call.ms) for call in turn.plugins[0].calls] == [(2, 30)]


STACKS = ["idle", "gc", "a:f", "stock:f w:f lib:_fold", "lab:nextListener stock:f"]


@given(
    st.lists(
        st.tuples(st.integers(1, 9), st.sampled_from([None, 0, 1, 2]), st.sampled_from(STACKS)),
        min_size=1,
    )
)
def test_every_millisecond_is_counted_once(stretches):
    turn = observed(*stretches)
    window = pytest.approx(sum(ms for ms, *_ in stretches))
    assert sum(charged(turn).values()) + turn.unattributed_ms == window
    assert sum(turn.phases.values()) == window
    assert all(row.cpu_ms + row.wait_ms == pytest.approx(row.self_ms) for row in turn.listeners)


def spending(stock_ms, a_ms=0, outcome="completed"):
    return observed((stock_ms, STOCK, "stock:f"), (a_ms, A, "a:f"), outcome=outcome)


@pytest.mark.parametrize(
    ("cold", "reruns", "expected"),
    [
        (spending(50, 900), {"a": spending(60)}, ("a", "confirmed")),
        (spending(50, 900), {"a": spending(940)}, ("stock", "paid-either-way")),
        (spending(50, 900), {"a": observed((950, STOCK, "w:f"))}, ("a", "unconfirmed")),
        (spending(50, 900), {}, ("a", "untested")),
        (spending(900), {"stock": spending(9), "w": spending(60)}, ("w", "by-elimination")),
        (spending(900), {"stock": spending(9), "w": spending(600)}, ("stock", "confirmed")),
        (spending(50, 900, "timeout"), {"a": spending(60)}, ("a", "confirmed")),
        (
            spending(9, 900, "timeout"),
            {"a": observed((909, STOCK, "w:f"), outcome="timeout")},
            ("a", "unconfirmed"),
        ),
    ],
)
def test_the_rerun_can_overrule_the_trace(cold, reruns, expected):
    verdict = judge(cold, [Rerun((key,), turn) for key, turn in reruns.items()], ["a", "w"])
    assert (verdict.culprit, verdict.evidence) == expected


def test_files_belong_to_their_plugin_and_lose_their_folders():
    def row(key, module, url=None):
        return {"id": key, "row": key, "module": module, "name": None, "url": url}

    sources = Sources(
        "file:///app/node/",
        [
            row(
                "meter",
                "@deepseek-ai/meter",
                "file:///app/node/node_modules/@deepseek-ai/meter/i.js",
            ),
            row("pack", "pack", "file:///home/node_modules/pack/lib/index.js"),
            row("dshlab-1", "file:///me/my%20plugins/one.mjs"),
            row("dshlab-2", "file:///me/my%20plugins/two.mjs"),
            row("dshlab-3", "file:///me/alone/main.mjs"),
        ],
        [],
    )
    owners = {
        "file:///home/node_modules/pack/util.js": "pack",
        "file:///home/node_modules/package/index.js": None,
        "/me/my plugins/two.mjs": "dshlab-2",
        "file:///me/my%20plugins/shared.mjs": None,
        "file:///me/alone/src/helper.mjs": "dshlab-3",
    }
    assert {url: sources.owner(url) for url in owners} == owners
    described = [(plugin.name, plugin.origin) for plugin in sources.plugins()[:3]]
    assert described == [("@deepseek-ai/meter", "stock"), ("pack", "profile"), ("one", "file")]
    assert [short_name(url) for url in list(owners)[::2]] == [
        "pack/util.js",
        "two.mjs",
        "helper.mjs",
    ]
