// What happens to the calls that a failed step leaves unanswered.
// mode "close": answer them before step/end, the first proposed fix.
// mode "withhold": drop the answers that release 0.2.1 writes itself, to act as older builds do.
export const name = 'poison-closing'

export function apply(ctx, { mode, outcomes }) {
  const wrapped = new WeakSet()
  const codes = Object.values(outcomes).map((outcome) => outcome.code)

  function resultFor(session, step, callId, callSeq) {
    const { text, ...error } = callSeq === null ? outcomes.notStarted : outcomes.unknown
    const message = {
      id: `interrupted-tool-result-${callId}-${session.seq}`,
      role: 'user',
      source: { kind: 'tool', callId },
      content: [{ type: 'tool-result', toolCallId: callId, isError: true, content: [{ type: 'text', text }] }],
    }
    const cites = callSeq === null ? {} : { sourceEventSeqs: [callSeq] }
    return ['tool/result', { ...step, message, error }, { surfaceOp: 'append', ...cites }]
  }

  function wrap(session) {
    const append = session.append.bind(session)
    const waiting = new Map()
    session.append = (type, data, ...rest) => {
      if (type === 'assistant/message') {
        for (const block of data.message.content) if (block.type === 'tool-call') waiting.set(block.id, null)
      } else if (type === 'tool/call') {
        waiting.set(data.callId, session.seq)
      } else if (type === 'tool/result') {
        if (mode === 'withhold' && codes.includes(data.error?.code)) return undefined
        waiting.delete(data.message.source.callId)
      } else if (type === 'step/end') {
        if (mode === 'close') for (const call of waiting) append(...resultFor(session, data, ...call))
        waiting.clear()
      }
      return append(type, data, ...rest)
    }
  }

  ctx.on('agent/pre-step', ({ agent: { session } }, next) => {
    if (!wrapped.has(session)) wrap(session)
    wrapped.add(session)
    return next()
  })
}
