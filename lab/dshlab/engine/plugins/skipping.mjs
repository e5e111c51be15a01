// The later time that plugins are shown once their timers have been fired early.
import { nowMs } from '../../recorder/plugins/clock.mjs'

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
