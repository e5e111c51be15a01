// The JavaScript end of harness/channel.py: one JSON value a line over loopback.
import net from 'node:net'
import readline from 'node:readline'

/** Connect to the lab and answer each request with `await handle(operation, params, note)`. */
export function connect(handle) {
  const socket = net.connect({
    host: '127.0.0.1',
    port: Number(process.env.DSHLAB_PORT),
    noDelay: true,
  })
  // A short write leaves at once, so a note gets out even if the event loop then blocks for good.
  const send = (message) => socket.write(JSON.stringify(message) + '\n')
  send({ token: process.env.DSHLAB_TOKEN })
  readline
    .createInterface({ input: socket })
    .on('error', () => socket.destroy())
    .on('line', async (line) => {
      const [operation, params] = JSON.parse(line)
      const answer = (fields) => send({ ...fields, peak_kib: process.resourceUsage().maxRSS })
      try {
        answer({ result: await handle(operation, params, (note) => send({ note })) })
      } catch (error) {
        answer({ error: describe(error) })
      }
    })
  return socket
}

function describe(error) {
  const message = String(error?.message ?? error)
  const cause = error?.cause === undefined ? '' : describe(error.cause)
  return message.includes(cause) ? message : `${message}: ${cause}`
}
