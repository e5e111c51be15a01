// What the stall study does to a loaded session before its first turn.
export const name = 'stall-actions'
export const inject = ['tokenMeter', 'compaction']

export function apply(ctx) {
  // The call that a guard plugin makes, with no command in between.
  ctx.on('dshlab/compact-now', async (_, agent) => {
    const result = await ctx.compaction.compactNow(agent, new AbortController().signal)
    if (result === null) throw new Error('the guard found nothing to compact')
    return null
  })

  // Catch the meter up through its class's own methods, past any plugin's wrappers. It ends in
  // the state that the wrapped replay would reach, which can take minutes.
  ctx.on('dshlab/skip-replay', (_, { session }) => {
    const meter = ctx.tokenMeter[Symbol.for('cordis.original')]
    const { _sync, _foldEvent } = Object.getPrototypeOf(meter)
    _sync.call(Object.create(meter, { _foldEvent: { value: _foldEvent } }), session)
    return null
  })
}
