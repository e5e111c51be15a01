// What happened in the harness, as JSON lines in a file that outlasts a crash. Frequent entries go
// through memory shared with the sampler, which writes them out even while the main thread is
// blocked. Times are the main thread's performance.now().
import { writeSync } from 'node:fs'
import { nowMs } from './clock.mjs'

const KINDS = ['hold', 'call', 'return', 'threw']
const [HOLD, CALL, RETURN, THREW] = KINDS.keys()
const MAX_ENTRIES = 600_000
const MAX_ENTRIES_FOR_CALLS = 200_000 // The rest is kept for holds, which the answer needs more.

export function threadCpuMs() {
  const { user, system } = process.threadCpuUsage?.() ?? process.cpuUsage()
  return (user + system) / 1000
}

export class Journal {
  #overflowed = false

  constructor(descriptor, buffer = new SharedArrayBuffer(24 + 24 * MAX_ENTRIES)) {
    this.descriptor = descriptor
    this.buffer = buffer
    this.counts = new Int32Array(buffer, 0, 2) // Entries added, and entries written out.
    this.clock = new Float64Array(buffer, 8, 2)
    this.entries = new Float64Array(buffer, 24)
  }

  /** When the sampler is to give up on the wait under way. */
  get deadlineMs() {
    return this.clock[0] || Infinity
  }

  set deadlineMs(ms) {
    this.clock[0] = ms
  }

  /** When the event loop last turned. */
  get heartbeatMs() {
    return this.clock[1] || Infinity
  }

  beat() {
    this.clock[1] = nowMs()
  }

  write(kind, details) {
    writeSync(this.descriptor, JSON.stringify({ kind, ...details }) + '\n')
  }

  /** A note on a plugin that is known without a stack: by its `owner`, or by its `script`. */
  looked(how, plugin) {
    this.write('looked', { how, ...plugin, urls: [], at_ms: nowMs() })
  }

  /** A boundary of a wait. */
  mark(name) {
    const peak_mib = process.resourceUsage().maxRSS / 1024
    this.write('mark', { name, at_ms: nowMs(), cpu_ms: threadCpuMs(), peak_mib })
  }

  /** The boot began with the process, so it is made shorter by the time that the set-up took. */
  leaveOutOfTheBoot({ sinceMs, sinceCpuMs }) {
    const [at_ms, cpu_ms] = [nowMs() - sinceMs, threadCpuMs() - sinceCpuMs]
    this.write('mark', { name: '0 begin', at_ms, cpu_ms, peak_mib: 0 })
  }

  /** From now on the harness is waiting for this site; -1 is none. */
  hold(site) {
    this.#add(HOLD, site)
  }

  threw(site) {
    this.#add(THREW, site)
    this.flush() // The process may be gone before the sampler comes round.
  }

  beginCall(site) {
    if (this.counts[0] < MAX_ENTRIES_FOR_CALLS) return this.#add(CALL, site)
    if (!this.#overflowed) this.write('overflow', { at_ms: nowMs() })
    this.#overflowed = true
  }

  endCall(begun) {
    if (begun !== undefined) this.#add(RETURN, begun)
  }

  /** Either thread may call this. */
  flush() {
    const until = Atomics.load(this.counts, 0)
    const from = Atomics.load(this.counts, 1)
    if (from >= until || Atomics.compareExchange(this.counts, 1, from, until) !== from) return
    const entries = []
    for (let index = from; index < until; index++) {
      const [kind, value, atMs] = this.entries.subarray(3 * index, 3 * index + 3)
      entries.push([index, KINDS[kind], value, atMs])
    }
    this.write('entries', { entries })
  }

  #add(kind, value) {
    const index = this.counts[0]
    if (index === MAX_ENTRIES) return
    this.entries[3 * index] = kind
    this.entries[3 * index + 1] = value
    this.entries[3 * index + 2] = nowMs()
    Atomics.store(this.counts, 0, index + 1)
    return index
  }
}
