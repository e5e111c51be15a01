// The instruments, which only observe. Whoever loads them says where each wait begins and ends.
import { openSync } from 'node:fs'
import { Worker } from 'node:worker_threads'
import { nowMs } from './clock.mjs'
import { ORIGINAL, services } from './inventory.mjs'
import { Journal } from './journal.mjs'
import { timeCalls, timePhase, watchListeners } from './listeners.mjs'
import { Tracer } from './tracer.mjs'

const HEARTBEAT_MS = 200
const SAMPLER_PATIENCE_MS = 30_000

export class Recorder {
  /** `sampling` is for the sampler. `onCall` is told of each timed service call. */
  constructor(file, sampling, onCall) {
    this.journal = new Journal(openSync(file, 'a'))
    this.tracer = new Tracer(this.journal)
    this.sampler = startSampler(this.journal, sampling)
    this.onCall = onCall
    setInterval(() => this.journal.beat(), HEARTBEAT_MS).unref()
    process.on('exit', () => (this.journal.mark('exit'), this.journal.flush()))
    // The built-in has no frame in a profile, where its waiting would pass for the caller's work.
    const { wait } = Atomics
    Atomics.wait = function atomicsWait(...args) {
      return wait(...args)
    }
  }

  /** Any context will do, at any time: a preload has one before the first row, a row its own. */
  attach(ctx, onSessionEvent) {
    watchListeners(ctx, this.tracer, onSessionEvent)
    ctx.on('internal/service', (name, value) => this.#time(name, value), { global: true })
  }

  /** Time the services that are there by now, and this agent's inbox. */
  follow(ctx, agent) {
    for (const { name, value, fiber } of services(ctx)) {
      this.#time(name, value)
      if (name === 'systemPrompt')
        timePhase(this.tracer, value, 'assemble', 'prompt assembly', fiber.entry?.id)
    }
    if (agent) timePhase(this.tracer, agent.inbox, 'claim', 'inbox', agent.ctx.fiber.entry?.id)
  }

  #time(name, value) {
    if (Object(value) === value) timeCalls(this.tracer, name, value[ORIGINAL] ?? value, this.onCall)
  }
}

/** Returns when the profiler runs. The inspector can reach a thread that is in `Atomics.wait`. */
function startSampler(journal, sampling) {
  const { descriptor, buffer } = journal
  const started = new Int32Array(new SharedArrayBuffer(4))
  const originUs = Number(process.hrtime.bigint() / 1000n) - nowMs() * 1000
  const sampler = new Worker(new URL('./sampler.mjs', import.meta.url), {
    workerData: { descriptor, buffer, originUs, started, ...sampling },
  })
  sampler.on('error', () => journal.write('broken', {})).unref()
  if (Atomics.wait(started, 0, 0, SAMPLER_PATIENCE_MS) === 'timed-out') journal.write('broken', {})
  return sampler
}
