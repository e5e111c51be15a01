// The instruments keep the real time, even when plugins are shown a later one.
export const nowMs = performance.now.bind(performance)

let aheadMs = 0

/** The time that plugins see. */
export const shownMs = () => nowMs() + aheadMs

/** A timer that fires early must find that its time has come, or it may just set itself again. */
export function putClocksForwardTo(ms) {
  if (ms <= shownMs()) return
  if (aheadMs === 0) shiftClocks()
  aheadMs = ms - nowMs()
}

function shiftClocks() {
  const { now } = Date
  const { bigint } = process.hrtime
  performance.now = shownMs
  process.hrtime.bigint = () => bigint() + BigInt(Math.ceil(aheadMs * 1e6))
  Date.now = () => now() + Math.ceil(aheadMs)
  globalThis.Date = new Proxy(Date, {
    construct: (date, args, subclass) =>
      Reflect.construct(date, args.length > 0 ? args : [date.now()], subclass),
  })
}
