// Times the token meter's replay and the reading of logs, inside the preStep window and before it.
// With `bare: true` the replay runs on the bare meter, not on the service proxy it was called through.
export const name = 'stall-timers'
export const inject = ['tokenMeter', 'sessionPersistence']

const BARE = Symbol.for('cordis.original')
const LOG_READS = ['prepare', 'load', 'inspect', 'borrowSession', 'readFrom', 'loadStored', 'readRaw']

/** Adds up the time during which at least one call is under way. */
class Stopwatch {
  #calls = 0
  #since = 0
  #total = 0
  start = () => void (this.#calls++ || (this.#since = performance.now()))
  stop = () => void (--this.#calls || (this.#total += performance.now() - this.#since))
  read = () => this.#total + (this.#calls ? performance.now() - this.#since : 0)
}

export function apply(ctx, { bare }) {
  const replay = new Stopwatch()
  const reading = new Stopwatch()

  function wrap(service, method, around) {
    const original = service[method]
    service[method] = function (...args) {
      return around((self = this) => original.apply(self, args))
    }
    ctx.effect(() => () => void (service[method] = original))
  }

  const meter = ctx.tokenMeter[BARE]
  wrap(meter, '_sync', (call) => {
    replay.start()
    try {
      return bare ? call(meter) : call()
    } finally {
      replay.stop()
    }
  })
  for (const method of LOG_READS) {
    wrap(ctx.sessionPersistence[BARE], method, async (call) => {
      reading.start()
      try {
        return await call()
      } finally {
        reading.stop()
      }
    })
  }

  let opened
  let window = null
  function mark(_, { type }) {
    if (type === 'turn/start') opened = { replay: replay.read(), reading: reading.read() }
    if (type !== 'step/start' || !opened) return
    window = {
      replay_ms: replay.read() - opened.replay,
      log_read_ms: reading.read() - opened.reading,
      log_read_before_ms: opened.reading,
    }
    opened = undefined
  }
  ctx.on('session/event', mark, { prepend: true })
  ctx.on('dshlab/stall-timers', () => window)
}
