// Work that plugins leave behind. It is waited for after the last turn, and traced to its wait.
import timers from 'node:timers'
import promises from 'node:timers/promises'
import { threadCpuMs } from './journal.mjs'

const SOON_MS = 5000 // A later timer is not waited for.
const GLANCE_MS = 40
const QUIET_GLANCES = 2
const QUIET_CPU_MS = 6 // In one glance.
const { setTimeout: sleep } = promises

export class Background {
  #tracer
  #journal
  #pending = new Set()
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
          return (due.timer = start(fire, delayMs, ...rest))
        },
      })
    }
    promises.setTimeout = (delayMs, ...rest) => {
      const [due, slept] = [this.#expect(delayMs), sleep(delayMs, ...rest)]
      const fired = () => this.#fired(due)
      return due ? slept.finally(fired) : slept
    }
  }

  /** The running code is a plugin's: from now on, background time is of the wait that started it. */
  noteWork = () => {
    const wait = this.#lingering && this.#tracer.context.getStore()?.wait
    if (!wait || wait === this.#origin) return
    this.#journal.write('origin', { wait: (this.#origin = wait), at_ms: performance.now() })
  }

  /** Wait for the timers that are due soon, and then until the event loop is quiet. */
  async linger(limitMs) {
    const awaited = [...this.#pending]
    const untilMs = performance.now() + SOON_MS + limitMs
    this.#lingering = true
    for (let quiet = 0; quiet < QUIET_GLANCES && performance.now() < untilMs;) {
      const beforeMs = threadCpuMs()
      await sleep(GLANCE_MS)
      const isBusy =
        awaited.some((due) => this.#pending.has(due) && !due.timer?._destroyed) ||
        threadCpuMs() - beforeMs > QUIET_CPU_MS ||
        process.getActiveResourcesInfo().some((kind) => kind.startsWith('FSReq'))
      quiet = isBusy ? 0 : quiet + 1
    }
  }

  #expect(delayMs) {
    if (!this.#tracer.context.getStore() || delayMs > SOON_MS) return
    const due = {}
    this.#pending.add(due)
    return due
  }

  #fired(due) {
    this.#pending.delete(due)
    this.noteWork()
  }
}
