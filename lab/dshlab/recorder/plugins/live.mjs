// The recorder in a DSH that the lab did not start. A patch row calls `attach`, from a copy of this
// folder in the recording. It only observes, and whatever fails in here, DSH goes on.
import { mkdirSync, readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { nowMs } from './clock.mjs'
import { reserveRoom } from './episodes.mjs'
import { rootOf } from './interfaces.mjs'
import { foreignKey, replacedMethods, services } from './inventory.mjs'
import { wrap } from './listeners.mjs'
import { watchLoading } from './loading.mjs'
import { Recorder } from './recorder.mjs'
import { BOOT, whenSettled } from './tracer.mjs'

const INTERVAL_US = 15_000
const EXIT_PATIENCE_MS = 1500
let wasAsked = false

export function attach(rowCtx) {
  // DSH asks many times whether a row is disabled. And one recorder in a process is enough.
  if (wasAsked || process[Symbol.for('dshlab.readings')]) return
  wasAsked = true
  if (process.env.DSHLAB_PRELOAD) return // One of the lab's copies, whose profile has the row too.
  const here = fileURLToPath(new URL('.', import.meta.url))
  if ((process[Symbol.for('dshlab.wanted')] ?? here) !== here) return
  const { until_ms } = JSON.parse(readFileSync(new URL('../recording.json', import.meta.url)))
  if (Date.now() > (until_ms ?? Infinity)) return
  const folder = fileURLToPath(new URL('../journal/', import.meta.url))
  mkdirSync(folder, { recursive: true })
  const stem = `${folder}${Math.round(performance.timeOrigin)}-${process.pid}`
  reserveRoom(stem)
  const recorder = new Recorder(`${stem}.jsonl`, { isLive: true })
  const { journal, tracer } = recorder
  const entry = rowCtx[Symbol.for('cordis.entry')]
  const started = { epoch_ms: performance.timeOrigin, pid: process.pid, at_ms: nowMs() }
  journal.write('process', { ...started, profile: rowCtx.baseUrl })

  recorder.tryInstrument('stack samples', () => startWatcher(recorder, stem, until_ms))
  recorder.tryInstrument('turns', () => {
    const ctx = rootOf(rowCtx)
    const waits = new Waits(recorder, ctx)
    recorder.attach(ctx, waits.onSessionEvent, waits.onService)
    tracer.onTheirs = waits.onTheirs
    recorder.tryInstrument('loading', () =>
      watchLoading({ Entry: entry.constructor }, { tracer, journal, under: ctx }),
    )
    const isBooting = recorder.tryInstrument('the boot', () => waits.watchBoot())
    if (isBooting === undefined) waits.onReady()
    // The row was pasted into a running DSH, whose plugins have registered theirs already.
    if (isBooting === false) for (const name of ['the boot', 'routes']) journal.off(name)
    if (!isBooting) recorder.tryInstrument('listeners', () => adoptListeners(ctx))
  })
}

function adoptListeners(ctx) {
  for (const hook of Object.values(ctx.events._hooks).flat())
    hook.owner ??= foreignKey(hook.ctx.fiber.entry)
}

/** Marks where waits begin and end. Several sessions may be in a turn at once. */
class Waits {
  #recorder
  #ctx
  #count = BOOT
  #turns = new Map() // The open ones, by session.
  #warm = new WeakSet()
  #busy = 1 // Waits under way. The first is the boot.
  #hasSeenATurn = false
  #approvals = []
  #heard = new Set() // A hook that DSH no longer calls throws no error: it only stays silent.

  constructor(recorder, ctx) {
    this.#recorder = recorder
    this.#ctx = ctx
  }

  /** Whether it is still under way. */
  watchBoot() {
    this.#recorder.whenReady(this.#ctx, this.onReady)
    return this.#busy > 0
  }

  onReady = () => {
    this.#end(BOOT)
    this.#noteReplacedMethods()
  }

  onService = (name, service) => {
    if (name !== 'agents') return
    this.#heard.add('agents')
    for (const method of ['resume', 'create'])
      wrap(service, method, (run) => {
        const number = this.#begin('open')
        const end = () => this.#end(number)
        let opening
        try {
          return (opening = run())
        } finally {
          whenSettled(opening, end)
        }
      })
  }

  onSessionEvent = (session, { type }) => {
    const turn = this.#turns.get(session)
    if (type === 'turn/start' || type === 'compaction/start') this.#heard.add('work')
    if (type === 'turn/start') {
      this.#expect('agents', 'service calls')
      const number = this.#begin(this.#warm.has(session) ? 'warm' : 'cold', session.id)
      this.#warm.add(session)
      this.#turns.set(session, { number, marked: new Set() })
    } else if (turn === undefined) return
    else if (type === 'step/start') this.#markOnce(turn, type)
    else if (type === 'compaction/start' || type === 'compaction/end')
      this.#recorder.journal.mark(`${turn.number} ${type}`)
    else if (type === 'assistant/message') this.#expect('model', "the model's and the tools' time")
    else if (type === 'approval/asked') this.#approvals.push(this.#recorder.tracer.theirs('user'))
    else if (type === 'approval/decided') this.#approvals.pop()?.()
    else if (type === 'turn/end') this.#endTurn(session, turn)
  }

  onTheirs = (label) => {
    if (label !== 'model') return
    this.#heard.add('model')
    // Outside a session a plugin may ask the model itself.
    if (this.#count > BOOT && !this.#recorder.tracer.context.getStore()) this.#expect('work', 'turns')
    for (const turn of this.#turns.values())
      if (turn.marked.has('step/start')) this.#markOnce(turn, 'request')
  }

  #expect(what, instrument) {
    if (!this.#heard.has(what)) this.#recorder.journal.off(instrument)
  }

  #endTurn(session, { number }) {
    this.#turns.delete(session)
    this.#end(number)
    if (!this.#hasSeenATurn) this.#noteReplacedMethods()
    this.#hasSeenATurn = true
  }

  #markOnce({ number, marked }, name) {
    if (marked.has(name)) return
    marked.add(name)
    this.#recorder.journal.mark(`${number} ${name}`)
  }

  #begin(wait, session) {
    this.#busy++
    this.#recorder.journal.mark(`${++this.#count} begin`, { wait, session })
    return this.#count
  }

  #end(number) {
    this.#recorder.journal.mark(`${number} end`)
    if (--this.#busy > 0) return
    // A listener of a cancelled turn may never settle, and must not hold all later ones.
    for (const end of this.#approvals.splice(0)) end()
    this.#recorder.tracer.start(this.#count)
  }

  /** The analysis passes over a plugin's wrapper while that only calls what it has replaced. */
  #noteReplacedMethods() {
    const recorder = this.#recorder
    const note = () => {
      for (const found of replacedMethods(services(this.#ctx)))
        recorder.journal.write('replaced', found)
    }
    setImmediate(() => recorder.tryInstrument('wrappers', note)).unref()
  }
}

function startWatcher(recorder, stem, untilMs) {
  const handshake = new Int32Array(new SharedArrayBuffer(8)) // Asked to end, and has ended.
  const data = { stem, untilMs, handshake, intervalUs: INTERVAL_US }
  const watcher = recorder.startThread('./watcher.mjs', data)
  watcher.on('exit', () => Atomics.store(handshake, 1, 1))
  // While a thread is connected to the inspector, Node prints that it waits for a debugger.
  function stop() {
    Atomics.store(handshake, 0, 1)
    Atomics.notify(handshake, 0)
    Atomics.wait(handshake, 1, 0, EXIT_PATIENCE_MS)
  }
  process.on('exit', stop)
  // A process that ends by sending itself a signal has no such event.
  wrap(process, 'kill', (run, _, [pid, signal = 'SIGTERM']) => {
    const isFatal = /^SIG(TERM|INT|HUP|QUIT)$/.test(signal) && !process.listenerCount(signal)
    if (pid === process.pid && isFatal) stop()
    return run()
  })
}
