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

export function watchServers(tracer, journal) {
  const open = new WeakMap()
  for (const channel of BEGINS)
    subscribe(channel, ({ request }) => {
      const entry = tracer.context.getStore()?.owner
      if (entry) open.set(request, tracer.beginCall(SERVER, entry))
    })
  for (const channel of ENDS) subscribe(channel, ({ request }) => journal.endCall(open.get(request)))
}

/** No sample gets out of these until they return, which a kill does not wait for. */
export function watchPrograms(tracer) {
  for (const name of ['spawnSync', 'execSync', 'execFileSync'])
    wrap(childProcess, name, (run) => {
      const [place, owner] = [caller(), tracer.context.getStore()?.owner]
      const describe = () => ({ label: 'a program', ...place })
      return tracer.holding(run, `a program ${place.url}`, describe, { owner })()
    })
  syncBuiltinESMExports()
}
