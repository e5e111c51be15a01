// Where a function was written. The sampler's report gives the file of each script.
import { Session } from 'node:inspector'
import util from 'node:util'

const HERE = new URL('.', import.meta.url).href
const SUBJECT = Symbol.for('dshlab.subject')
let inspector

/** `{url, line}` of the code that called cordis, or Node, and so called us. */
export function caller() {
  const isRelay = (url) => url.startsWith(HERE) || /^node:|^$|@deepseek-ai.cordis.lib/.test(url)
  const site = util.getCallSites?.(16).find(({ scriptName }) => !isRelay(scriptName))
  if (site === undefined || site.scriptName.startsWith('data:')) return {}
  return { url: site.scriptName.split('?')[0], line: site.lineNumber }
}

/** `{script, line}`, or nothing for native code. */
export function locate(fn) {
  post('Runtime.releaseObjectGroup', { objectGroup: 'dshlab' })
  globalThis[SUBJECT] = fn
  let { objectId } = post('Runtime.evaluate', {
    expression: `globalThis[Symbol.for('${SUBJECT.description}')]`,
    objectGroup: 'dshlab',
  }).result
  delete globalThis[SUBJECT]
  while (objectId) {
    const { internalProperties = [] } = post('Runtime.getProperties', {
      objectId,
      ownProperties: true,
    })
    const internal = (name) => internalProperties.find((property) => property.name === name)?.value
    // Cordis hands out proxies, and plugins bind methods.
    objectId = (internal('[[Target]]') ?? internal('[[TargetFunction]]'))?.objectId
    const place = internal('[[FunctionLocation]]')?.value
    if (!objectId && place) return { script: place.scriptId, line: place.lineNumber + 1 }
  }
}

/** A session on its own thread answers before `post` returns. */
function post(method, params) {
  if (!inspector) (inspector = new Session()).connect()
  let answer
  inspector.post(method, params, (_, result) => (answer = result))
  return answer ?? {}
}
