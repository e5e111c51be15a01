// Work that plugins leave behind. It is waited for before a long turn and at the end,
// and traced to its wait.
import timers from 'node:timers'
import promises from 'node:timers/promises'
import { nowMs } from '../../recorder/plugins/clock.mjs'
import { threadCpuMs } from '../../recorder/plugins/journal.mjs'
import { BOOT } from '../../recorder/plugins/tracer.mjs'
import { putClocksForwardTo, shownMs } from './skipping.mjs'

const SOON_MS = 10_000 // A later timer is not waited for.
const LONG_SLEEP_MS = 1500 // A load that takes this long is slow.
const LONGEST_CHAIN = 3 // Of timers that each set the next. A plugin may poll for ever.
const TOGETHER_MS = 50 // Timers that are due this close fire as one batch.
const BUSY_LIMIT_MS = 10_000
const GLANCE_MS = 40
const QUIET_GLANCES = 2
const QUIET_CPU_MS = 6 // In one glance.
const PEEK_MS = 8 // After a timer: did it start anything?
const PEEK_CPU_MS = 2
const { setTimeout: sleep } = promises

const isLive = (due) => !due.timer?._destroyed
// Node's own count of idle time is of no use here: each signal of the profiler resets it.
const isBusySince = (beforeMs, cpuMs) =>
  threadCpuMs() - beforeMs > cpuMs ||
  process.getActiveResourcesInfo().some((kind) => /^(FSReq|Immediate)/.test(kind))

export class Background {
  #tracer
  #journal
  #pending = new Set() // Timers of plugins that have never fired. See `#expect`.
  #later = new Set() // Those that are too far off.
  #link = 0 // The place in its chain of the timer that fired last.
  #leftovers = new Map() // For each plugin, the latest wait in which work from its boot ran.
  #lingering = false
  #origin

  constructor(tracer, journal) {
    this.#tracer = tracer
    this.#journal = journal
  }

  watchTimers() {
    for (const name of ['setTimeout', 'setInterval']) {
      globalThis[name] = timers[name] = new Proxy(timers[name], {
        apply: (start, self, [callback, delayMs, ...rest]) => {
          const due = typeof callback === 'function' && this.#expect(delayMs)
          if (!due) return start(callback, delayMs, ...rest)
          const fired = () => this.#fired(due)
          const fire = function (...args) {
            return (fired(), callback.apply(this, args))
          }
          due.fireNow = () => expire(due.timer)
          return (due.timer = start(fire, delayMs, ...rest))
        },
      })
    }
    promises.setTimeout = (delayMs, value, ...rest) => {
      const [due, slept] = [this.#expect(delayMs), sleep(delayMs, value, ...rest)]
      if (!due) return slept
      return new Promise((resolve, reject) => {
        due.fireNow = () => resolve(value)
        slept.then(resolve, reject)
      }).finally(() => this.#fired(due))
    }
  }

  /** The running code is a plugin's: from now on, background time is of the wait that started it. */
  noteWork = () => {
    const { owner, wait } = this.#tracer.context.getStore() ?? {}
    if (wait === BOOT && this.#tracer.wait !== BOOT) this.#noteLeftover(owner)
    if (!this.#lingering || wait === undefined || wait === this.#origin) return
    this.#journal.write('origin', { wait: (this.#origin = wait), at_ms: nowMs() })
  }

  /** Let the timers that are due soon fire in their order, each when the event loop is quiet. */
  async linger(skipsAhead) {
    const untilMs = nowMs() + BUSY_LIMIT_MS + (skipsAhead ? 0 : SOON_MS)
    this.#lingering = true
    await quiet(untilMs)
    for (let batch; nowMs() < untilMs && (batch = this.#nextBatch()).length > 0;) {
      const beforeMs = threadCpuMs()
      if (skipsAhead) this.#skipTo(batch)
      await sleep(skipsAhead ? PEEK_MS : GLANCE_MS)
      if (isBusySince(beforeMs, PEEK_CPU_MS)) await quiet(untilMs)
    }
    for (const owner of new Set([...this.#later].filter(isLive).map((due) => due.owner)))
      this.#journal.looked('later', { owner })
    this.#lingering = false
    this.#origin = undefined
    this.#link = 0
  }

  #noteLeftover(owner) {
    if (this.#leftovers.get(owner) === this.#tracer.wait) return
    this.#leftovers.set(owner, this.#tracer.wait)
    this.#journal.looked('leftover', { owner })
  }

  #nextBatch() {
    const live = [...this.#pending].filter(isLive)
    live.sort((a, b) => a.dueMs - b.dueMs)
    return live.filter((due) => due.dueMs <= live[0].dueMs + TOGETHER_MS)
  }

  #skipTo(batch) {
    this.#journal.write('skipped-ahead', {})
    putClocksForwardTo(batch.at(-1).dueMs)
    for (const due of batch) due.fireNow()
  }

  #expect(delayMs) {
    const owner = this.#tracer.context.getStore()?.owner
    if (!owner) return
    const due = { owner, delayMs, dueMs: shownMs() + (Number(delayMs) || 0), link: this.#link + 1 }
    if (delayMs > SOON_MS) this.#later.add(due)
    else if (due.link <= LONGEST_CHAIN) this.#pending.add(due)
    return due
  }

  #fired(due) {
    if (this.#pending.delete(due) && this.#lingering) this.#link = due.link
    this.#later.delete(due)
    const { owner, delayMs } = due
    if (delayMs >= LONG_SLEEP_MS && this.#tracer.isLoading(owner))
      this.#journal.looked('slept', { owner })
    this.noteWork()
  }
}

/** Node files a timer under its delay. It fires in its own context, and keeps its period. */
function expire(timer) {
  const { _idleTimeout } = timer
  timer._idleTimeout = 1
  timer.refresh()
  timer._idleTimeout = _idleTimeout
}

async function quiet(untilMs) {
  for (let glances = 0; glances < QUIET_GLANCES && nowMs() < untilMs;) {
    const beforeMs = threadCpuMs()
    await sleep(GLANCE_MS)
    glances = isBusySince(beforeMs, QUIET_CPU_MS) ? 0 : glances + 1
  }
}
