"""The recorder's wrappers, in plain Node: code that they wrap behaves as it does without them."""

import json
import subprocess
from pathlib import Path

import pytest

import dshlab.recorder
from dshlab.harness import install

pytestmark = pytest.mark.harness  # For its Node.

PLUGINS = Path(dshlab.recorder.__file__).with_name("plugins").as_uri()
SCRIPT = """
import { channel } from 'node:diagnostics_channel'
import { setTimeout as sleep } from 'node:timers/promises'
const { Recorder } = await import(`${process.argv[1]}/recorder.mjs`)
const { timeCalls, watchRoutes } = await import(`${process.argv[1]}/listeners.mjs`)
const { watchServers } = await import(`${process.argv[1]}/requests.mjs`)
const recorder = new Recorder(process.argv[2], { isLive: true })
const { tracer } = recorder
const seen = { unhandled: [], uncaught: [], thens: 0, stream: [] }
process.on('unhandledRejection', ({ message }) => seen.unhandled.push(message))
process.on('uncaughtException', ({ message }) => seen.uncaught.push(message))
const held = (callback, how) => tracer.holding(callback, 'key', () => ({}), { owner: 'p', ...how })

const shared = Promise.reject(new Error('the service has handled this'))
shared.catch(() => {})
const service = { async dropped() { throw new Error('dropped') }, kept: () => shared }
timeCalls(recorder, 'sessionQuery', service, () => {})
service.dropped()
seen.isSamePromise = service.kept() === shared

class Meter { measure() { return 1 } }
const meter = new Meter()
timeCalls(recorder, 'tokenMeter', meter, () => {})
const { measure } = meter
Meter.prototype.measure = function () { return measure.call(this) + 1 }
seen.replaced = meter.measure()

tracer.asTheirs('tool', () => ({ then: () => seen.thens++ }))()

const model = tracer.asTheirs('model', async function* () {
  try { yield* [1, 2, 3, 4] } finally { seen.stream.push('closed') }
})
const relay = async function* (next) { yield* next() }
for await (const chunk of held(relay, { awaited: true, waterfall: true })(model))
  if (seen.stream.push(chunk) === 3) break
seen.holder = tracer.holder.site.id

let error
try {
  held(() => { throw (error = new WeakRef(new Error())).deref() }, { awaited: true })()
} catch {}

watchServers(recorder)
held(() => channel('undici:request:create').publish({}))()

const entry = { id: 'p', options: { name: '/p.mjs' }, parent: { tree: { ctx: { baseUrl: '' } } } }
const server = { ctx: { fiber: { entry } }, register: ({ handler }) => handler() }
watchRoutes(server, recorder)
server.register({ path: '/hook/sk-0123456789abcdefghijkl', handler() {} })

await sleep(1)
gc()
console.log(JSON.stringify({ ...seen, keepsTheError: Boolean(error.deref()) }))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    journal = tmp_path_factory.mktemp("wrappers") / "journal.jsonl"
    node = install("0.1.2rc1", stock_node=True)[0]
    command = [node, "--expose-gc", "--input-type=module", "-e", SCRIPT, PLUGINS, journal]
    out = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    return json.loads(out) | {"notes": list(map(json.loads, journal.read_text().splitlines()))}


def test_a_rejection_is_reported_only_if_it_would_have_been(seen):
    assert seen["unhandled"] == ["dropped"]
    assert seen["isSamePromise"]


def test_a_lazy_result_is_not_started(seen):
    assert seen["thens"] == 0


def test_a_stream_that_is_left_early_is_closed_and_holds_nothing(seen):
    assert seen["stream"] == [1, 2, 3, "closed"]
    assert seen["holder"] == -1


def test_a_listeners_error_is_noted_but_not_kept_alive(seen):
    assert "threw" in [note["kind"] for note in seen["notes"]]
    assert not seen["keepsTheError"]


def test_a_fault_in_watching_requests_switches_that_off(seen):
    assert seen["uncaught"] == []
    assert {"kind": "off", "instrument": "requests"} in seen["notes"]


def test_a_key_in_the_path_of_a_route_is_left_out(seen):
    assert "route /hook/*" in [note.get("label") for note in seen["notes"]]


def test_a_plugin_may_still_replace_a_timed_method_on_its_class(seen):
    assert seen["replaced"] == 2
