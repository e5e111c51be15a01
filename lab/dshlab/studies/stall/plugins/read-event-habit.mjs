// A slow plugin that costs seq times surface. Before each step it makes two passes over the surface,
// and each reads every node past its cursor through sessionQuery.readEvent, which copies the whole
// log on each call. A restart loses the cursors, and a surface that has shrunk resets them.
// With `every_step: true` it keeps no cursors, so a warm turn is as slow as a cold one.
// With `sham: true`, the control, it reads the same events straight from the session.
export const name = 'read-event-habit'
export const inject = ['sessionQuery']

const PASSES = 2

export function apply(ctx, config) {
  const cursorsBySession = new WeakMap()

  async function read(session, seq) {
    if (config?.sham) return session.eventAt(seq)
    return (await ctx.sessionQuery.readEvent({ sessionId: session.id, seq })).target
  }

  ctx.on('agent/pre-step', async function readUnseenNodes({ agent: { session } }, next) {
    if (!cursorsBySession.has(session)) cursorsBySession.set(session, Array(PASSES).fill(0))
    const cursors = cursorsBySession.get(session)
    for (const pass of cursors.keys()) {
      const nodes = [...session.surface.nodes]
      if (config?.every_step || cursors[pass] > nodes.length) cursors[pass] = 0
      for (; cursors[pass] < nodes.length; cursors[pass]++) await read(session, nodes[cursors[pass]])
    }
    return next()
  })
}
