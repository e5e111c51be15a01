// A worker thread that profiles the main thread, watches its memory and ends a wait that lasts too
// long, so that a blocked event loop cannot hide the answer. It never disconnects from the
// inspector: doing so while the main thread is blocked can abort the process.
import { Session } from 'node:inspector/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { parentPort, workerData } from 'node:worker_threads'
import { Journal } from './journal.mjs'

// The inspector interrupts JavaScript, but has to wait for a native call to return.
const NATIVE_CALL_PATIENCE_MS = 4000
const WATCH_INTERVAL_MS = 25

const { descriptor, buffer, originUs, intervalUs, blockedMs, locates, started } = workerData
const journal = new Journal(descriptor, buffer)
const monotonicUs = () => Number(process.hrtime.bigint() / 1000n)
const mainThreadMs = (us = monotonicUs()) => (us - originUs) / 1000
const inspector = new Session()
let lastRssMib = 0

function watch() {
  const at_ms = mainThreadMs()
  const mib = Math.round(process.memoryUsage.rss() / 2 ** 20)
  if (mib !== lastRssMib) journal.write('rss', { at_ms, mib: (lastRssMib = mib) })
  journal.flush()
  const { deadlineMs, heartbeatMs } = journal
  if (at_ms > (deadlineMs < Infinity ? deadlineMs : heartbeatMs + blockedMs)) giveUp(at_ms)
}

async function giveUp(at_ms) {
  journal.write('gave-up', { at_ms })
  await Promise.race([report().catch(() => {}), sleep(NATIVE_CALL_PATIENCE_MS)])
  process.kill(process.pid, 'SIGKILL')
}

async function report() {
  clearInterval(watching)
  journal.flush()
  const { profile } = await inspector.post('Profiler.stop')
  // On Linux V8 reads the same clock. Where it does not, the request marks the profile's start.
  const sameClock = profile.startTime >= profileOriginUs && profile.startTime <= monotonicUs()
  const start_ms = mainThreadMs(sameClock ? profile.startTime : profileOriginUs)
  journal.write('profile', { profile, start_ms })
  if (!locates) return
  const urls = {}
  inspector.on('Debugger.scriptParsed', ({ params }) => (urls[params.scriptId] = params.url))
  await inspector.post('Debugger.enable')
  journal.write('scripts', { urls })
}

const watching = setInterval(watch, WATCH_INTERVAL_MS)
parentPort.on('message', () => report().then(() => parentPort.postMessage('reported')))
const profileOriginUs = monotonicUs()
try {
  inspector.connectToMainThread()
  await Promise.all([
    inspector.post('Profiler.enable'),
    inspector.post('Profiler.setSamplingInterval', { interval: intervalUs }),
    inspector.post('Profiler.start'),
  ])
} catch {
  journal.off('stack samples')
}
Atomics.store(started, 0, 1)
Atomics.notify(started, 0)
