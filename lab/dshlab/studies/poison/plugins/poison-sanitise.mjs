// The second proposed fix: leave unanswered calls out of each request. The log is not touched.
export const name = 'poison-sanitise'
export const inject = ['llm']

function sanitised(messages) {
  const answered = new Set(messages.map((message) => message.source?.callId))
  const isKept = (block) => block.type !== 'tool-call' || answered.has(block.id)
  return messages
    .map((message) => ({ ...message, content: message.content.filter(isKept) }))
    .filter((message) => message.role !== 'assistant' || message.content.length > 0)
}

export function apply(ctx) {
  const llm = ctx.llm[Symbol.for('cordis.original')]
  const send = llm.adapterStream
  llm.adapterStream = function (request, ...rest) {
    return send.call(this, { ...request, messages: sanitised(request.messages) }, ...rest)
  }
}
