// A plugin habit that costs seq times surface: before each step, look at every surface node not yet
// seen in this process through sessionQuery.readEvent, which copies the whole log on each call.
// With `sham: true` it reads the same events straight from the session.
export const name = 'read-event-habit'
export const inject = ['sessionQuery']

export function apply(ctx, config) {
  const seenBySession = new WeakMap()

  async function read(session, seq) {
    if (config?.sham) return session.eventAt(seq)
    return (await ctx.sessionQuery.readEvent({ sessionId: session.id, seq })).target
  }

  ctx.on('agent/pre-step', async function readUnseenNodes({ agent: { session } }, next) {
    if (!seenBySession.has(session)) seenBySession.set(session, new Map())
    const seen = seenBySession.get(session)
    for (const seq of [...session.surface.nodes]) {
      if (!seen.has(seq)) seen.set(seq, (await read(session, seq)).type)
    }
    return next()
  })
}
