// The recorder as a script needs it, loaded before the harness's own code. This side intervenes: it
// ends a wait that lasts too long, collects garbage, fires timers early and disables rows.
import { subscribe } from 'node:diagnostics_channel'
import { once } from 'node:events'
import { syncBuiltinESMExports } from 'node:module'
import { join } from 'node:path'
import { getHeapStatistics, setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { nowMs } from '../../recorder/plugins/clock.mjs'
import { bare, rootOf } from '../../recorder/plugins/interfaces.mjs'
import { replacedMethods, services } from '../../recorder/plugins/inventory.mjs'
import { wrap } from '../../recorder/plugins/listeners.mjs'
import { watchLoading, whenLoaderLoads } from '../../recorder/plugins/loading.mjs'
import { Recorder, usedMib } from '../../recorder/plugins/recorder.mjs'
import { BOOT } from '../../recorder/plugins/tracer.mjs'
import { Background } from './background.mjs'
import { disableRows } from './disabling.mjs'
import { noteProvider, watchModel, watchOutside } from './outside.mjs'

const BOUNDARIES = new Set(['turn/start', 'step/start', 'turn/end'])
const HEARTBEAT_MS = 200
const SAMPLER_PATIENCE_MS = 30_000
const STOCK_BOOT_ALLOWANCE_MS = 30_000
const NEGLIGIBLE_MIB = 32 // Less growth in a turn is not worth a collection.

export function preload(config, setUp) {
  const { journalName, intervalUs, bootTimeoutMs, without, hasPlugins, provider } = config
  const file = join(process.env.DSH_HOME, journalName)
  const recorder = new Recorder(file, { onCall: () => background.noteWork() })
  const { journal, tracer } = recorder
  const sampler = startSampler(recorder, { intervalUs, blockedMs: bootTimeoutMs, locates: hasPlugins })
  const background = new Background(tracer, journal)
  let root, session, retainedMib, collect
  let kind = 'boot'
  let isWaiting = true

  setInterval(() => journal.beat(), HEARTBEAT_MS).unref()
  process.on('exit', () => (journal.mark('exit'), journal.flush()))
  const stalled = setTimeout(() => {
    if (tracer.wait === BOOT && isWaiting) journal.deadlineMs = 1
  }, bootTimeoutMs + STOCK_BOOT_ALLOWANCE_MS).unref()
  if (hasPlugins) {
    watchOutside(tracer, journal, background.noteWork)
    background.watchTimers()
    syncBuiltinESMExports()
  }

  /** Stock code may boot as slowly as the machine makes it, for as long as rows keep loading. */
  function onProgress(pluginsLoading) {
    if (tracer.wait !== BOOT || !isWaiting) return
    journal.beat()
    journal.deadlineMs = pluginsLoading > 0 ? nowMs() + bootTimeoutMs : Infinity
    stalled.refresh()
  }

  function begin(armed) {
    isWaiting = true
    kind = armed.kind
    tracer.start(armed.wait)
    journal.mark(`${armed.wait} begin`)
    journal.deadlineMs = nowMs() + armed.timeoutMs
  }

  function end() {
    isWaiting = false
    journal.beat()
    journal.deadlineMs = Infinity
    journal.mark(`${tracer.wait} end`)
  }

  function onSessionEvent(source, { type }) {
    if (source !== session || !isWaiting || !BOUNDARIES.has(type)) return
    if (type === 'turn/end') end()
    else journal.mark(`${tracer.wait} ${type}`)
  }

  /** The lab's own work between waits must not pass for a blocked event loop. */
  function unwatched(work) {
    journal.deadlineMs = Number.MAX_VALUE
    work()
    journal.beat()
    journal.deadlineMs = Infinity
  }

  function noteRetained() {
    const from_ms = nowMs()
    if (['boot', 'open'].includes(kind) || usedMib() > retainedMib + NEGLIGIBLE_MIB) {
      collect ??= garbageCollector()
      collect()
      // Buffers are given back only by the collection after the one that found them dead.
      if (getHeapStatistics().external_memory > NEGLIGIBLE_MIB * 2 ** 20) collect()
      retainedMib = usedMib()
    }
    journal.write('retained', { wait: tracer.wait, mib: retainedMib, from_ms, at_ms: nowMs() })
  }

  function noteReplacedMethods(agent) {
    const objects = services(root)
    if (agent) objects.push({ name: 'agent', value: agent }, { name: 'session', value: session })
    for (const found of replacedMethods(objects)) journal.write('replaced', found)
  }

  function onRoot(ctx) {
    if (root) return
    root = ctx
    const heard = new Set() // Of services.
    let armed // The wait that the lab is about to begin.
    const beginning = (run) => {
      if (armed) begin(armed)
      armed = undefined
      return run()
    }

    recorder.attach(ctx, onSessionEvent, (name) => heard.add(name))
    recorder.tryInstrument('the boot', () => recorder.whenReady(ctx, end))

    ctx.on('dshlab/arm', (wait, agent) => {
      unwatched(noteRetained)
      recorder.timePhases(ctx, agent)
      if (!heard.has('agents')) journal.off('service calls')
      if (hasPlugins) recorder.tryInstrument('uses of the model', () => watchModel(ctx, tracer, journal))
      wrap(bare(ctx.get('agents')), 'resume', (run) =>
        armed?.kind === 'open' && !tracer.context.getStore() ? beginning(run).finally(end) : run(),
      )
      if (agent)
        wrap(agent, 'followup', (run) => (tracer.context.getStore() ? run() : beginning(run)))
      session = agent?.session
      armed = wait
    })

    ctx.on('dshlab/linger', async ({ skipsAhead }) => {
      if (hasPlugins) await background.linger(skipsAhead)
    })

    ctx.on('dshlab/finish', async (_, agent) => {
      if (provider && hasPlugins)
        recorder.tryInstrument('uses of the model', () => noteProvider(ctx, provider, journal))
      journal.mark('finish')
      journal.deadlineMs = Number.MAX_VALUE
      noteRetained()
      if (hasPlugins) recorder.tryInstrument('wrappers', () => noteReplacedMethods(agent))
      sampler.postMessage('report')
      await once(sampler, 'message')
    })

    // The mock model asks only for the stand-in, but a plugin might run a tool or answer in its place.
    const onlyTheStandIn = ({ name }, next) =>
      name === 'dshlab_stand_in' ? next() : Promise.reject(new Error('dshlab runs no tool'))
    ctx.on('tools/execute', onlyTheStandIn, { prepend: true, global: true })
  }

  whenLoaderLoads((loader) => {
    // Newer releases start without a plugin that fails, and may not say why.
    const onError = (error) => journal.write('load-error', { message: `${error?.message ?? error}` })
    const options = { tracer, journal, onRoot, onProgress, onError }
    recorder.tryInstrument('loading', () => watchLoading(loader, options))
    recorder.tryInstrument('runs without a plugin', () => disableRows(loader, without, journal))
  })
  // If the loader could not be watched, the probe's row is the first to have a context.
  subscribe('dshlab:attached', (ctx) => onRoot(rootOf(ctx)))
  journal.leaveOutOfTheBoot(setUp)
}

/** Returns when the profiler runs. The inspector can reach a thread that is in `Atomics.wait`. */
function startSampler(recorder, sampling) {
  const started = new Int32Array(new SharedArrayBuffer(4))
  const sampler = recorder.startThread('./sampler.mjs', { started, ...sampling })
  if (Atomics.wait(started, 0, 0, SAMPLER_PATIENCE_MS) === 'timed-out')
    recorder.journal.off('stack samples')
  return sampler
}

/** While a flag is changed, V8 rejects the code cache of Node's own modules, and compiles them. */
function garbageCollector() {
  if (globalThis.gc) return globalThis.gc
  setFlagsFromString('--expose-gc')
  const collect = runInNewContext('gc')
  setFlagsFromString('--no-expose-gc')
  return collect
}
