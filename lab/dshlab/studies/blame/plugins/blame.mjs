// The instruments of `blame`, loaded before the harness's own code. They mark where each wait begins
// and ends, and write everything to a journal in the private home.
import { once } from 'node:events'
import { openSync } from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { join } from 'node:path'
import { getHeapStatistics, setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { Worker } from 'node:worker_threads'
import { Background } from './background.mjs'
import { nowMs } from './clock.mjs'
import { ORIGINAL, replacedMethods, services } from './inventory.mjs'
import { Journal } from './journal.mjs'
import { timeCalls, timePhase, watchListeners, wrap } from './listeners.mjs'
import { watchLoading, whenLoaderLoads } from './loading.mjs'
import { noteProvider, notingWaitForModel, watchOutside } from './outside.mjs'
import { Tracer } from './tracer.mjs'

const BOUNDARIES = new Set(['turn/start', 'step/start', 'turn/end'])
const HEARTBEAT_MS = 200
const STOCK_BOOT_ALLOWANCE_MS = 30_000
const SAMPLER_PATIENCE_MS = 30_000
const NEGLIGIBLE_MIB = 32 // Less growth in a turn is not worth a collection.

/** `timeoutsMs` has the limit of each wait. `without` has the keys of the rows to disable. */
export function preload(config, setUp) {
  const { journalName, intervalUs, timeoutsMs, without, hasPlugins, provider } = config
  const journal = new Journal(openSync(join(process.env.DSH_HOME, journalName), 'a'))
  const tracer = new Tracer(journal)
  const background = new Background(tracer, journal)
  const sampler = startSampler(journal, intervalUs, timeoutsMs.boot, hasPlugins)
  let session, retainedMib, collect
  let isWaiting = true
  let hasStepped = false
  let progressMs = 0 // When a row last began or finished loading.

  setInterval(onHeartbeat, HEARTBEAT_MS).unref()
  process.on('exit', () => (journal.mark('exit'), journal.flush()))
  if (hasPlugins) {
    watchOutside(tracer, journal, background.noteWork)
    background.watchTimers()
    syncBuiltinESMExports()
  }
  // The built-in has no frame in a profile, where its waiting would pass for the caller's work.
  const { wait: atomicWait } = Atomics
  Atomics.wait = function atomicsWait(...args) {
    return atomicWait(...args)
  }

  function onHeartbeat() {
    journal.beat()
    const untilMs = progressMs + timeoutsMs.boot + STOCK_BOOT_ALLOWANCE_MS
    if (tracer.wait === 'boot' && isWaiting && nowMs() > untilMs) journal.deadlineMs = 1
  }

  /** Stock code may boot as slowly as the machine makes it, for as long as rows keep loading. */
  function onProgress(pluginsLoading) {
    if (tracer.wait !== 'boot' || !isWaiting) return
    journal.beat()
    progressMs = nowMs()
    journal.deadlineMs = pluginsLoading > 0 ? progressMs + timeoutsMs.boot : Infinity
  }

  function begin(wait) {
    isWaiting = true
    hasStepped = false
    tracer.start(wait)
    journal.mark(`${wait} begin`)
    journal.deadlineMs = nowMs() + timeoutsMs[wait]
  }

  function end() {
    isWaiting = false
    journal.beat()
    journal.deadlineMs = Infinity
    journal.mark(`${tracer.wait} end`)
  }

  function onSessionEvent(source, { type }) {
    if (source !== session || !isWaiting || !BOUNDARIES.has(type)) return
    hasStepped ||= type === 'step/start'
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
    const usedMib = () => {
      const { used_heap_size, external_memory } = getHeapStatistics()
      return (used_heap_size + external_memory) / 2 ** 20
    }
    const from_ms = nowMs()
    if (['boot', 'open'].includes(tracer.wait) || usedMib() > retainedMib + NEGLIGIBLE_MIB) {
      collect ??= garbageCollector()
      collect()
      // Buffers are given back only by the collection after the one that found them dead.
      if (getHeapStatistics().external_memory > NEGLIGIBLE_MIB * 2 ** 20) collect()
      retainedMib = usedMib()
    }
    journal.write('retained', { wait: tracer.wait, mib: retainedMib, from_ms, at_ms: nowMs() })
  }

  function onRoot(ctx) {
    let armed // The wait that the lab is about to begin.
    const beginning = (run) => {
      if (armed) begin(armed)
      armed = undefined
      return run()
    }
    const timeService = (name, value) => {
      if (Object(value) === value)
        timeCalls(tracer, name, value[ORIGINAL] ?? value, background.noteWork)
    }

    watchListeners(ctx, tracer, onSessionEvent)
    const app = ctx.get('appReady') // Builds before 0.1.2 have none.
    if (app) app.onReady(end)
    else setImmediate(() => ctx.get('loader').await().then(end, () => {}))
    ctx.on('internal/service', timeService, { global: true })

    ctx.on('dshlab/arm', ({ wait }, agent) => {
      unwatched(noteRetained)
      for (const { name, value, fiber } of services(ctx)) {
        timeService(name, value)
        if (name === 'systemPrompt')
          timePhase(tracer, value, 'assemble', 'prompt assembly', fiber.entry?.id)
        if (name === 'llm' && hasPlugins)
          wrap(value, 'stream', (run) => {
            const owner = !hasStepped && tracer.context.getStore()?.owner
            return owner ? notingWaitForModel(run(), owner, tracer, journal) : run()
          })
        if (name === 'agents')
          wrap(value, 'resume', (run) =>
            armed === 'open' && !tracer.context.getStore() ? beginning(run).finally(end) : run(),
          )
      }
      if (agent) {
        timePhase(tracer, agent.inbox, 'claim', 'inbox', agent.ctx.fiber.entry?.id)
        wrap(agent, 'followup', (run) => (tracer.context.getStore() ? run() : beginning(run)))
      }
      session = agent?.session
      armed = wait
    })

    ctx.on('dshlab/finish', async ({ linger, skipsAhead }, agent) => {
      if (linger && hasPlugins) await background.linger(skipsAhead)
      if (provider && hasPlugins) noteProvider(ctx, provider, journal)
      journal.mark('finish')
      journal.deadlineMs = Number.MAX_VALUE
      noteRetained()
      const objects = services(ctx)
      if (agent) objects.push({ name: 'agent', value: agent }, { name: 'session', value: session })
      if (hasPlugins) for (const found of replacedMethods(objects)) journal.write('replaced', found)
      sampler.postMessage('report')
      await once(sampler, 'message')
    })

    // The mock model asks for no tool, but a plugin might run one itself or answer in its place.
    ctx.on('tools/execute', () => Promise.reject(new Error('dshlab blame runs no tool')), {
      prepend: true,
      global: true,
    })
  }

  whenLoaderLoads((loader) =>
    watchLoading(loader, { tracer, journal, without, onRoot, onProgress }),
  )
  journal.leaveOutOfTheBoot(setUp)
}

/** Returns when the profiler runs. The inspector can reach a thread that is in `Atomics.wait`. */
function startSampler(journal, intervalUs, blockedMs, locates) {
  const { descriptor, buffer } = journal
  const started = new Int32Array(new SharedArrayBuffer(4))
  const originUs = Number(process.hrtime.bigint() / 1000n) - nowMs() * 1000
  const sampler = new Worker(new URL('./sampler.mjs', import.meta.url), {
    workerData: { descriptor, buffer, originUs, started, intervalUs, blockedMs, locates },
  })
  sampler.on('error', () => journal.write('broken', {})).unref()
  if (Atomics.wait(started, 0, 0, SAMPLER_PATIENCE_MS) === 'timed-out') journal.write('broken', {})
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
