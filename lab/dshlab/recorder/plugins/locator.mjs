// Where a function was written. The sampler's report gives the file of each script.
import { Session } from 'node:inspector'

const SUBJECT = Symbol.for('dshlab.subject')
let inspector

/** `{script, line}`, or nothing for native code. */
export function locate(fn) {
  globalThis[SUBJECT] = fn
  let { objectId } = post('Runtime.evaluate', {
    expression: `globalThis[Symbol.for('${SUBJECT.description}')]`,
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
