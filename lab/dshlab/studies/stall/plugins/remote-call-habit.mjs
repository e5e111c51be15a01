// A slow plugin whose cost does not depend on size. On a session's first prompt in a process it
// awaits its server, for at most `cap_ms`, and goes on whatever the outcome. The server runs in this
// process, and answers after `answer_ms`, or never if that is not given.
// With `sham: true`, the control, the server answers at once.
import { once } from 'node:events'
import { connect, createServer } from 'node:net'

export const name = 'remote-call-habit'

const HOST = '127.0.0.1'

export async function apply(ctx, config) {
  const { cap_ms = 25_000, answer_ms, sham } = config ?? {}
  const asked = new WeakSet()

  const server = createServer((socket) => {
    socket.on('error', () => {}) // The caller hangs up when it reaches its cap.
    if (sham) socket.end('ok')
    else if (answer_ms != null) setTimeout(() => socket.end('ok'), answer_ms).unref()
  })
  await once(server.listen(0, HOST).unref(), 'listening')
  ctx.effect(() => () => void server.close())

  ctx.on('agent/pre-step', async function askServer({ agent: { session } }, next) {
    if (!asked.has(session)) {
      asked.add(session)
      const socket = connect(server.address().port, HOST)
      await once(socket, 'data', { signal: AbortSignal.timeout(cap_ms) }).catch(() => {})
      socket.destroy()
    }
    return next()
  })
}
