// Where a function was written. A listener's context does not tell: a plugin may register on the
// root context or an agent's, and may replace the methods of a stock service.
import { Session } from 'node:inspector'

const SUBJECT = Symbol.for('dshlab.subject')

export class Locator {
  #inspector = new Session()
  #urls = new Map()
  #known = new WeakMap()

  constructor() {
    this.#inspector.connect()
    this.#inspector.on('Debugger.scriptParsed', ({ params }) =>
      this.#urls.set(params.scriptId, params.url),
    )
  }

  /** Learn the files loaded so far. It is slow, so it is never done during a turn. */
  readScripts() {
    this.#post('Debugger.enable')
    this.#post('Debugger.disable')
  }

  /** `url` is undefined for a file loaded since `readScripts`, and empty for native code. */
  locate(fn) {
    if (!this.#known.has(fn)) this.#known.set(fn, this.#inspect(fn))
    const found = this.#known.get(fn)
    return found
      ? { url: this.#urls.get(found.scriptId), line: found.lineNumber + 1 }
      : { url: '', line: 0 }
  }

  #inspect(fn) {
    globalThis[SUBJECT] = fn
    let { objectId } = this.#post('Runtime.evaluate', {
      expression: `globalThis[Symbol.for('${SUBJECT.description}')]`,
    }).result
    delete globalThis[SUBJECT]
    while (objectId) {
      const { internalProperties = [] } = this.#post('Runtime.getProperties', {
        objectId,
        ownProperties: true,
      })
      const internal = (name) =>
        internalProperties.find((property) => property.name === name)?.value
      // Cordis hands out proxies, and plugins bind methods.
      objectId = (internal('[[Target]]') ?? internal('[[TargetFunction]]'))?.objectId
      if (!objectId) return internal('[[FunctionLocation]]')?.value
    }
  }

  /** A session on its own thread answers before `post` returns. */
  #post(method, params) {
    let answer
    this.#inspector.post(method, params, (_, result) => (answer = result))
    return answer ?? {}
  }
}
