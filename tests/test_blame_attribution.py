"""Attribution, on traces whose right answer is known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blame_worlds import APPLY_OF_A, CALL_BY_W, PLUGINS, STOCK, STOCK_UNDER_A, A, wait
from dshlab.recorder.sources import Sources, short_name
from dshlab.recorder.timeline import ServiceCall
from dshlab.studies.blame.analysis.prestep import prestep_of


def observed(*stretches, calls=()):
    return prestep_of(wait(*stretches, calls=calls), PLUGINS)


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
        (APPLY_OF_A, "idle", "a"),
        (APPLY_OF_A, "lib:continuation", "a"),
        (APPLY_OF_A, "a:apply stock:register", "a"),
        (APPLY_OF_A, "stock:bundle lib:helper", "stock"),
    ],
)
def test_time_goes_to_whoever_asked_for_the_work(site, stack, culprit):
    assert charged(observed((10, site, stack))) == {culprit: 10}


def test_the_guards_own_work_is_charged_to_no_plugin():
    turn = observed((10, A, "a:listener lab:isOwnPort lib:read"), (3, A, "a:refuse lab:apply"))
    assert (charged(turn), turn.unattributed_ms) == ({"a": 3}, 10)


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


def test_files_belong_to_their_plugin_and_lose_their_folders():
    def row(key, module, origin="foreign", **more):
        return {"id": key, "row": key, "module": module, "origin": origin, **more}

    def file(key, url):
        return row(key, url, url=url)

    sources = Sources(
        [
            row("meter", "@deepseek-ai/meter", "stock"),
            row("pack", "pack", url="file:///home/node_modules/pack/", libraries=["big"]),
            file("dshlab-1-one", "file:///me/my%20plugins/one.mjs"),
            file("dshlab-2-two", "file:///me/my%20plugins/two.mjs"),
            file("dshlab-3-main", "file:///me/alone/main.mjs"),
        ]
    )
    owners = {
        "file:///home/node_modules/pack/util.js": "pack",
        "file:///home/node_modules/package/index.js": None,
        "/me/my plugins/two.mjs": "dshlab-2-two",
        "file:///me/my%20plugins/shared.mjs": None,
        "file:///me/alone/src/helper.mjs": "dshlab-3-main",
        "file:///app/node_modules/@deepseek-ai/meter/i.js": "meter",
        "file:///home/node_modules/big/index.js": "pack",
        "file:///app/node_modules/big/index.js": None,
    }
    assert {url: sources.owner(url) for url in owners} == owners
    described = [(plugin.name, plugin.origin) for plugin in sources.plugins()[:3]]
    assert described == [("@deepseek-ai/meter", "stock"), ("pack", "profile"), ("one", "file")]
    short = [short_name(url) for url in list(owners)[:5:2]]
    assert short == ["pack/util.js", "two.mjs", "helper.mjs"]
