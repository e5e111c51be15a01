// The files of a live recording. An episode is a run of seconds worth keeping, with one more at
// each end. Its name says how bad it was, and when room runs out the mildest go first.
import { appendFileSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

const MIB = 2 ** 20
const ROOM_BYTES = 40 * MIB // The records and the report need room too.
const EPISODE_BYTES = 2 * MIB
const SMALLEST_FILE_BYTES = 4096
const UNFINISHED = 10 ** 9 // What a kill cuts short counts as the worst.
const STALLED_FROM_MS = 500 // Of one segment.
const LOSS = JSON.stringify({ kind: 'off', instrument: 'what happened while the disk was full' })

/** A journal begins with a blank line, so that even on a full disk there is room to say so. */
export function reserveRoom(stem) {
  writeFileSync(`${stem}.jsonl`, ' '.repeat(LOSS.length) + '\n')
}

export class Episodes {
  #stem
  #count = 0
  #open // `{ name, bytes, costMs }`, where the cost is that of its longest stall.
  #stalledMs = 0
  #previous
  #bytesSinceTrim = Infinity

  constructor(stem) {
    this.#stem = stem
  }

  /** `carried` has the entries still in force when the segment began. `costMs` is 0 if it is dull. */
  add(notes, carried, costMs) {
    const segment = { notes, carried }
    if (costMs > 0 && !this.#open) {
      const first = this.#previous ?? segment
      this.#open = { name: `${this.#stem}.${this.#count++}`, bytes: 0, costMs: 0 }
      this.#write([{ kind: 'entries', entries: first.carried, from_ms: first.notes.at(-1).from_ms }])
      if (first !== segment) this.#write(first.notes)
    }
    this.#previous = this.#open ? undefined : segment
    if (!this.#open) return
    // Minutes of light work must not add up to more than one freeze.
    this.#open.costMs = Math.max(this.#open.costMs, this.#stalledMs + costMs)
    this.#stalledMs = costMs >= STALLED_FROM_MS ? this.#stalledMs + costMs : 0
    this.#write(notes)
    if (costMs === 0 || this.#open.bytes > EPISODE_BYTES) this.close()
  }

  close() {
    if (!this.#open) return
    const { name, costMs } = this.#open
    this.#open = undefined
    ignoringFaults(() =>
      renameSync(`${name}.${UNFINISHED}.jsonl`, `${name}.${Math.round(costMs)}.jsonl`),
    )
  }

  #write(notes) {
    const text = notes.map((note) => JSON.stringify(note) + '\n').join('')
    this.#open.bytes += text.length
    this.#bytesSinceTrim += Math.max(text.length, SMALLEST_FILE_BYTES)
    if (this.#bytesSinceTrim > EPISODE_BYTES) ignoringFaults(() => this.#trim())
    try {
      appendFileSync(`${this.#open.name}.${UNFINISHED}.jsonl`, text)
    } catch {
      ignoringFaults(() => writeFileSync(`${this.#stem}.jsonl`, LOSS, { flag: 'r+' }))
    }
  }

  /** A process's own journal is worth as much as its worst episode, and goes after that. */
  #trim() {
    this.#bytesSinceTrim = 0
    const folder = dirname(this.#stem)
    const worst = new Map()
    const files = readdirSync(folder).flatMap((name) => {
      const [, stem, costMs] = /^(\d+-\d+)(?:\.\d+\.(\d+))?\.jsonl$/.exec(name) ?? []
      const size = stem && statSync(join(folder, name), { throwIfNoEntry: false })?.size
      if (size === undefined) return []
      worst.set(stem, Math.max(worst.get(stem) ?? 0, Number(costMs ?? 0)))
      return { name, stem, costMs, bytes: Math.max(size, SMALLEST_FILE_BYTES) }
    })
    const worth = ({ stem, costMs }) => Number(costMs ?? worst.get(stem) + 1)
    let bytes = files.reduce((sum, file) => sum + file.bytes, 0)
    for (const file of files.sort((a, b) => worth(a) - worth(b) || a.name.localeCompare(b.name))) {
      if (bytes <= ROOM_BYTES) return
      if (join(folder, file.name) === `${this.#stem}.jsonl`) continue
      rmSync(join(folder, file.name), { force: true })
      bytes -= file.bytes
    }
  }
}

/** The disk may be full, or the recording deleted. */
function ignoringFaults(work) {
  try {
    work()
  } catch {}
}
