// What plugins wait for outside DSH: servers and programs. No address or command is noted.
import childProcess from 'node:child_process'
import { subscribe } from 'node:diagnostics_channel'
import { syncBuiltinESMExports } from 'node:module'
import { wrap } from './listeners.mjs'
import { caller } from './locator.mjs'

const SERVER = 'a server' // The analysis knows this label.
const BEGINS = ['undici:request:create', 'http.client.request.start']
const ENDS = [
  ...['undici:request:trailers', 'undici:request:error'],
  ...['http.client.response.finish', 'http.client.request.error'],
]

export function watchServers(recorder) {
  const { tracer, journal } = recorder
  const open = new WeakMap()
  // What a subscriber throws is an uncaught exception of the process.
  const hear = (channels, onRequest) => {
    const onMessage = (message) => recorder.tryInstrument('requests', () => onRequest(message.request))
    for (const channel of channels) subscribe(channel, onMessage)
  }
  hear(BEGINS, (request) => {
    const entry = tracer.owner
    if (entry) open.set(request, tracer.beginCall(SERVER, entry, true))
  })
  hear(ENDS, (request) => (journal.endCall(open.get(request)), open.delete(request)))
}

/** No sample gets out of these until they return, which a kill does not wait for. */
export function watchPrograms(recorder) {
  const { tracer } = recorder
  for (const name of ['spawnSync', 'execSync', 'execFileSync'])
    wrap(childProcess, name, (run) => {
      const place = recorder.tryInstrument('requests', caller) ?? {}
      const { owner } = tracer
      const describe = () => ({ label: 'a program', ...place })
      return tracer.holding(run, `a program ${place.url}`, describe, { owner })()
    })
  syncBuiltinESMExports()
}
