// What the main thread did, in memory shared with the sampler, which can read it while that thread
// is blocked. Times are the main thread's performance.now().
const HOLD = 0
const CALL_BEGIN = 1
const CALL_END = 2

const MARKS = ['armed', 'turn/start', 'step/start', 'turn/end', 'thrower', 'overflowed']
const MAX_ENTRIES = 600_000
const MAX_ENTRIES_FOR_CALLS = 200_000 // The rest is kept for holds, which the answer needs more.

export class Journal {
  constructor(buffer = new SharedArrayBuffer(8 * (1 + MARKS.length + 3 * MAX_ENTRIES))) {
    this.buffer = buffer
    this.length = new Int32Array(buffer, 0, 1)
    this.marks = new Float64Array(buffer, 8, MARKS.length)
    this.entries = new Float64Array(buffer, 8 * (1 + MARKS.length))
  }

  /** Entries are kept until read, since a call begun while loading may reach into the turn. */
  clearMarks() {
    this.marks.fill(NaN)
    this.mark('armed')
  }

  /** Only the first mark of each name counts. */
  mark(name) {
    const index = MARKS.indexOf(name)
    if (Number.isNaN(this.marks[index])) this.marks[index] = performance.now()
  }

  threw(site) {
    this.marks[MARKS.indexOf('thrower')] = site
  }

  /** From now on the turn is waiting for this site; -1 is none. */
  hold(site) {
    this.#add(HOLD, site)
  }

  beginCall(site) {
    if (this.length[0] < MAX_ENTRIES_FOR_CALLS) return this.#add(CALL_BEGIN, site)
    this.mark('overflowed')
  }

  endCall(begun) {
    if (begun !== undefined) this.#add(CALL_END, begun)
  }

  #add(kind, value) {
    const index = Math.min(this.length[0], MAX_ENTRIES - 1) // When full, keep the latest.
    this.entries[3 * index] = kind
    this.entries[3 * index + 1] = value
    this.entries[3 * index + 2] = performance.now()
    Atomics.store(this.length, 0, index + 1)
    return index
  }

  /** `holds` are [site, from]; `calls` are [site, from, until or null]. */
  take() {
    const holds = []
    const calls = new Map()
    for (let index = 0, length = Atomics.exchange(this.length, 0, 0); index < length; index++) {
      const [kind, value, time] = this.entries.subarray(3 * index, 3 * index + 3)
      if (kind === HOLD) holds.push([value, time])
      else if (kind === CALL_BEGIN) calls.set(index, [value, time, null])
      else if (calls.has(value)) calls.get(value)[2] = time
    }
    const marks = MARKS.map((name, index) => [
      name,
      this.marks[index] > -1 ? this.marks[index] : null,
    ])
    return { holds, calls: [...calls.values()], marks: Object.fromEntries(marks) }
  }
}
