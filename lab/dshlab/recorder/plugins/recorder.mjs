// The instruments, which only observe. Whoever loads them says where each wait begins and ends.
import { openSync } from 'node:fs'
import { getHeapStatistics } from 'node:v8'
import { Worker } from 'node:worker_threads'
import { nowMs } from './clock.mjs'
import { bare, whenReady } from './interfaces.mjs'
import { services } from './inventory.mjs'
import { Journal, threadCpuMs } from './journal.mjs'
import { timeCalls, timePhase, watchListeners, watchRoutes } from './listeners.mjs'
import { noteMissedRows } from './loading.mjs'
import { watchPrograms, watchServers } from './requests.mjs'
import { Tracer } from './tracer.mjs'

export class Recorder {
  #isLive
  #onCall

  /** In a live DSH, turns overlap, and stock listeners are left alone. `onCall` hears of calls. */
  constructor(file, { isLive = false, onCall = () => {} }) {
    this.journal = new Journal(openSync(file, 'a'))
    this.journal.marksPeaks = !isLive
    this.tracer = new Tracer(this.journal, isLive)
    this.#isLive = isLive
    this.#onCall = onCall
    process[Symbol.for('dshlab.readings')] = () => ({ cpuMs: threadCpuMs(), usedMib: usedMib() })
    // The built-in has no frame in a profile, where its waiting would pass for the caller's work.
    const { wait } = Atomics
    Atomics.wait = function atomicsWait(...args) {
      return wait(...args)
    }
  }

  /** If DSH lacks what an instrument needs, that one goes off, and the answer says so. */
  tryInstrument(name, start) {
    try {
      return start()
    } catch {
      this.journal.off(name)
    }
  }

  /** A thread that shares the journal, and can reach the main one while that is blocked. */
  startThread(file, data) {
    const { descriptor, buffer } = this.journal
    const originUs = Number(process.hrtime.bigint() / 1000n) - nowMs() * 1000
    const thread = new Worker(new URL(file, import.meta.url), {
      workerData: { descriptor, buffer, originUs, ...data },
      ...(this.#isLive && { execArgv: [], env: {}, resourceLimits: { maxYoungGenerationSizeMb: 2 } }),
    })
    thread.on('error', () => this.journal.off('stack samples')).unref()
    return thread
  }

  /** `ctx` is the root, before any row is applied. */
  attach(ctx, onSessionEvent, onService = () => {}) {
    const time = (name, value) => {
      if (Object(value) !== value) return
      const service = bare(value)
      this.tryInstrument('service calls', () => timeCalls(this, name, service, this.#onCall))
      if (name === 'webServer') this.tryInstrument('routes', () => watchRoutes(service, this))
      this.tryInstrument('opening', () => onService(name, service))
    }
    const hear = (session, event) => this.tryInstrument('turns', () => onSessionEvent(session, event))
    ctx.on('session/event', hear, { global: true, prepend: true })
    ctx.on('internal/service', time, { global: true })
    this.tryInstrument('service calls', () => services(ctx).forEach((s) => time(s.name, s.value)))
    this.tryInstrument('listeners', () => watchListeners(ctx, this, this.#isLive))
    this.tryInstrument('requests', () => (watchServers(this), watchPrograms(this)))
  }

  whenReady(ctx, onReady) {
    whenReady(ctx, () => {
      this.tryInstrument('the boot', onReady)
      this.tryInstrument('loading', () => noteMissedRows(ctx, this.journal))
    })
  }

  /** Time the parts of a preStep that are no listeners. */
  timePhases(ctx, agent) {
    this.tryInstrument('the parts of the preStep', () => {
      const { value, fiber } = services(ctx).find(({ name }) => name === 'systemPrompt')
      timePhase(this.tracer, value, 'assemble', 'prompt assembly', fiber.entry?.id)
      if (agent) timePhase(this.tracer, agent.inbox, 'claim', 'inbox', agent.ctx.fiber.entry?.id)
    })
  }
}

export function usedMib() {
  const { used_heap_size, external_memory } = getHeapStatistics()
  return (used_heap_size + external_memory) / 2 ** 20
}
