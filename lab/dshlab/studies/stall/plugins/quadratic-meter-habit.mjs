// A plugin habit that costs seq squared: wrap the token meter, and rebuild the session's event array
// for every event it folds. The plugin owns no listener, so its time falls under stock compaction.
// With `sham: true` the same wrappers look the event up without rebuilding anything.
export const name = 'quadratic-meter-habit'
export const inject = ['tokenMeter']

export function apply(ctx, config) {
  const meter = ctx.tokenMeter[Symbol.for('cordis.original')]
  const { _sync: sync, _foldEvent: fold } = meter
  let replaying // Only the oldest release passes the session to _foldEvent.

  meter._sync = function rememberSession(session) {
    replaying = session
    return sync.call(this, session)
  }
  meter._foldEvent = function foldFromRebuiltEvents(...args) {
    const { seq } = args.pop()
    const event = config?.sham ? replaying.eventAt(seq) : [...replaying.snapshotEvents()][seq]
    return fold.call(this, ...args, event)
  }
  ctx.effect(() => () => Object.assign(meter, { _sync: sync, _foldEvent: fold }))
}
