// What happened in the harness, as JSON lines in a file that outlasts a crash. Frequent entries go
// through memory shared with the sampler, which writes them out even while the main thread is
// blocked. Times are the main thread's performance.now().
import { writeSync } from 'node:fs'
import { nowMs } from './clock.mjs'

const KINDS = ['hold', 'call', 'return', 'call']
const [HOLD, CALL, RETURN, REQUEST] = KINDS.keys()
const RING_ENTRIES = 2 ** 16
const RING_ENTRIES_FOR_CALLS = RING_ENTRIES / 2 // The rest is kept for holds, which matter more.
const SHORTEST_HOLD_MS = 0.01 // Each streamed chunk makes ten shorter ones, of our own work.
const MAX_CHARACTERS = 8 * 2 ** 20 // Of one thread's notes, which no process needs in a week.

export function threadCpuMs() {
  const { user, system } = process.threadCpuUsage?.() ?? process.cpuUsage()
  return (user + system) / 1000
}

export class Journal {
  marksPeaks = true // Reading the peak costs more than the rest of a mark.
  #overflowed = false
  #characters = 0
  #off = new Set()

  constructor(descriptor, buffer = new SharedArrayBuffer(32 + 24 * RING_ENTRIES)) {
    this.descriptor = descriptor
    this.buffer = buffer
    this.counts = new Int32Array(buffer, 0, 3) // Entries added, entries taken, and 1 once closed.
    this.clock = new Float64Array(buffer, 16, 2)
    this.entries = new Float64Array(buffer, 32)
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

  /** A full disk must not stop DSH. */
  write(kind, details) {
    if (this.isClosed) return
    try {
      const line = JSON.stringify({ kind, ...details }) + '\n'
      this.#characters += line.length
      writeSync(this.descriptor, line)
    } catch {}
  }

  /** For the notes of each step, which would otherwise fill a long recording. */
  writeIfThereIsRoom(kind, details) {
    if (this.#characters < MAX_CHARACTERS) this.write(kind, details)
    else this.off("the model's and the tools' time")
  }

  get isClosed() {
    return this.counts[2] === 1
  }

  close() {
    Atomics.store(this.counts, 2, 1)
  }

  off(instrument) {
    if (!this.#off.has(instrument)) this.write('off', { instrument })
    this.#off.add(instrument)
  }

  /** A note on a plugin that is known without a stack: by its `owner`, or by its `script`. */
  looked(how, plugin) {
    this.write('looked', { how, ...plugin, urls: [], at_ms: nowMs() })
  }

  /** A boundary of a wait. */
  mark(name, details) {
    const peak_mib = this.marksPeaks ? process.resourceUsage().maxRSS / 1024 : 0
    this.write('mark', { name, at_ms: nowMs(), cpu_ms: threadCpuMs(), peak_mib, ...details })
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
    // At once: the process may be about to go.
    if (this.#characters < MAX_CHARACTERS) this.write('threw', { site, at_ms: nowMs() })
  }

  beginCall(site, isRequest) {
    if (this.#waiting < RING_ENTRIES_FOR_CALLS) return this.#add(isRequest ? REQUEST : CALL, site)
    if (!this.#overflowed) this.write('overflow', { at_ms: nowMs() })
    this.#overflowed = true
  }

  endCall(begun) {
    if (begun !== undefined) this.#add(RETURN, begun)
  }

  /** The entries since last time, as `[index, kind, value, time]`. Either thread may call this. */
  take() {
    const until = Atomics.load(this.counts, 0)
    const from = Atomics.load(this.counts, 1)
    const entries = []
    let held
    for (let index = from; index < until; index++) {
      const at = 3 * (index % RING_ENTRIES)
      if (this.entries[at] === HOLD) {
        const next = 3 * ((index + 1) % RING_ENTRIES)
        const isReplaced = index + 1 < until && this.entries[next] === HOLD
        if (isReplaced && this.entries[next + 2] - this.entries[at + 2] < SHORTEST_HOLD_MS) continue
        if (held === this.entries[at + 1]) continue
        held = this.entries[at + 1]
      }
      const atMs = Math.round(this.entries[at + 2] * 1000) / 1000
      entries.push([index, KINDS[this.entries[at]], this.entries[at + 1], atMs])
      if (this.entries[at] === REQUEST) entries.at(-1).isRequest = true // JSON leaves this out.
    }
    return Atomics.compareExchange(this.counts, 1, from, until) === from ? entries : []
  }

  flush() {
    const entries = this.take()
    if (entries.length > 0) this.write('entries', { entries })
  }

  get #waiting() {
    return this.counts[0] - this.counts[1]
  }

  /** If the ring is full, the latest entry gives way, so that no hold outlasts its end. */
  #add(kind, value) {
    const index = this.counts[0] - (this.#waiting >= RING_ENTRIES)
    const at = 3 * (index % RING_ENTRIES)
    this.entries[at] = kind
    this.entries[at + 1] = value
    this.entries[at + 2] = nowMs()
    Atomics.store(this.counts, 0, index + 1)
    return index
  }
}
