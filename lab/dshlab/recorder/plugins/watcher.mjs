// A thread that profiles a live DSH second by second, and writes down the seconds in which it was
// busy or held. It needs nothing of the main thread, so a freeze is on disk before it ends.
import { Session } from 'node:inspector/promises'
import { workerData } from 'node:worker_threads'
import { Episodes } from './episodes.mjs'
import { Journal } from './journal.mjs'
import { THEIRS } from './tracer.mjs'

const TICK_MS = 250
const SEGMENT_MS = 1000
const MEMORY_INTERVAL_MS = 15_000
const HELD_FROM_MS = 25
const BUSY_FROM_SHARE = 0.3
const MAX_OPEN_REQUESTS = 100 // Some never end.

const { descriptor, buffer, originUs, stem, untilMs, handshake, intervalUs } = workerData
const journal = new Journal(descriptor, buffer)
const episodes = new Episodes(stem)
const inspector = new Session()
const nowMs = () => (Number(process.hrtime.bigint() / 1000n) - originUs) / 1000
const rssMib = () => Math.round(process.memoryUsage.rss() / 2 ** 20)

let notes = [] // Of the segment under way.
let entries = []
let fromMs = nowMs()
let profiles = 0
let profiledFromMs = fromMs
let memoryNotedMs = -Infinity
let rotation
let held = [-1, 'hold', -1, 0] // The latest hold before this segment.
const openCalls = new Map()
const openRequests = new Map() // A plugin may poll its server all day, and keep nobody waiting.

/** Each profile begins before the last ends. Without that, V8 would list all its code again. */
async function rotate({ isLast } = {}) {
  const begin = isLast ? '' : `profile('dshlab ${(profiles + 1) % 2}');`
  const end = profiles++ > 0 ? `profileEnd('dshlab ${(profiles - 1) % 2}');` : ''
  const expression = `${begin}${end}process[Symbol.for('dshlab.readings')]()`
  const options = { includeCommandLineAPI: true, returnByValue: true }
  const { result } = await inspector.post('Runtime.evaluate', { expression, ...options })
  return result.value
}

inspector.on('Profiler.consoleProfileFinished', ({ params: { profile, title } }) => {
  if (!title.startsWith('dshlab ')) return
  const { nodes, samples, timeDeltas, startTime, endTime } = profile
  // On Linux V8 reads the same clock. Where it does not, the profile has only just ended.
  const ownMs = (endTime - originUs) / 1000
  const endMs = ownMs >= profiledFromMs && ownMs <= nowMs() ? ownMs : nowMs()
  const start_ms = endMs - (endTime - startTime) / 1000
  const kept = { nodes: nodes.map(withoutText), samples, timeDeltas }
  notes.push({ kind: 'profile', profile: kept, start_ms, end_ms: (profiledFromMs = endMs) })
})

/** A pattern, or the address of a module, may be built from a message. */
function withoutText({ id, children, callFrame: { functionName, url, lineNumber, scriptId } }) {
  if (functionName.startsWith('RegExp: ')) functionName = 'RegExp'
  url = url.startsWith('data:') ? 'data:' : url.split('?')[0]
  return { id, children, callFrame: { functionName, url, lineNumber, scriptId } }
}

function gather() {
  for (const entry of journal.take()) entries.push(entry)
  notes.push({ kind: 'rss', at_ms: nowMs(), mib: rssMib() })
}

/** Without `readings`, the main thread did not answer: it is stuck in native code. */
function closeSegment(readings) {
  gather()
  const at_ms = nowMs()
  const carried = [held, ...[...openCalls.values(), ...openRequests.values()].sort((a, b) => a[0] - b[0])]
  const [heldMs, busyMs] = [replay(at_ms), readings ? sampledBusyMs() : at_ms - fromMs]
  notes.push({ kind: 'entries', entries })
  notes.push({ kind: 'segment', from_ms: fromMs, at_ms, cpu_ms: readings?.cpuMs ?? null })
  const isWorthKeeping = heldMs >= HELD_FROM_MS || busyMs >= BUSY_FROM_SHARE * SEGMENT_MS
  episodes.add(notes, carried, isWorthKeeping ? Math.max(heldMs, busyMs) : 0)
  if (at_ms - memoryNotedMs >= MEMORY_INTERVAL_MS) {
    journal.write('memory', { at_ms, rss_mib: rssMib(), used_mib: readings?.usedMib })
    memoryNotedMs = at_ms
  }
  ;[notes, entries, fromMs] = [[], [], at_ms]
}

/** For how long in this segment a plugin held DSH, or a service call was under way. */
function replay(untilMs) {
  let totalMs = 0
  let sinceMs = fromMs
  const advance = (atMs) => {
    if (held[2] >= THEIRS.length || openCalls.size > 0) totalMs += Math.max(atMs - sinceMs, 0)
    sinceMs = atMs
  }
  for (const entry of entries) {
    const [index, kind, value, atMs] = entry
    advance(atMs)
    if (kind === 'hold') held = entry
    else if (kind === 'call') (entry.isRequest ? openRequests : openCalls).set(index, entry)
    else if (kind === 'return') openCalls.delete(value) || openRequests.delete(value)
  }
  for (const index of [...openRequests.keys()].slice(0, -MAX_OPEN_REQUESTS)) openRequests.delete(index)
  advance(untilMs)
  return totalMs
}

function sampledBusyMs() {
  let totalUs = 0
  for (const { profile } of notes.filter(({ kind }) => kind === 'profile')) {
    const idle = profile.nodes.find(({ callFrame }) => callFrame.functionName === '(idle)')?.id
    profile.samples.forEach((id, at) => (totalUs += id === idle ? 0 : profile.timeDeltas[at]))
  }
  return totalUs / 1000
}

function tick() {
  if (Date.now() > (untilMs ?? Infinity)) return void finish('expired')
  const ageMs = nowMs() - fromMs
  if (ageMs < SEGMENT_MS - TICK_MS / 2) return gather()
  if (rotation) return ageMs < 1.5 * SEGMENT_MS ? gather() : closeSegment()
  rotation = rotate()
    .then(closeSegment)
    .finally(() => (rotation = undefined))
}

let finishing
function finish(why) {
  return (finishing ??= (async () => {
    clearInterval(ticking)
    await rotation
    closeSegment(await rotate({ isLast: true }))
    episodes.close()
    journal.write('ended', { why, at_ms: nowMs() })
    journal.close()
  })())
}

setInterval(() => {}, 2 ** 30) // An answer of the inspector does not keep a thread alive.
const ticking = setInterval(tick, TICK_MS)
inspector.connectToMainThread()
await (rotation = Promise.all([
  inspector.post('Profiler.enable'),
  inspector.post('Profiler.setSamplingInterval', { interval: intervalUs }),
  rotate(),
]))
rotation = undefined
await Atomics.waitAsync(handshake, 0, 0).value
await finish('exit')
inspector.disconnect()
Atomics.store(handshake, 1, 1)
Atomics.notify(handshake, 1)
