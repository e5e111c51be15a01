// Times every listener and the costly service calls. The lab does the attributing.
import { ORIGINAL, foreignKey, methods } from './inventory.mjs'
import { locate } from './locator.mjs'

const FILTER = Symbol.for('cordis.filter')
const COSTLY_CALLS = new Map([
  ['sessionQuery', /^[a-z]/],
  ['sessionPersistence', /^(load|read|inspect|list|open)/],
  ['tokenMeter', /^measure$/],
  ['compaction', /^compact(Now|Region)$/],
  ['sessions', /^flush$/],
])

/** Listeners are wrapped as they are dispatched, so it does not matter when or where they were added. */
export function watchListeners(ctx, tracer, onSessionEvent) {
  const events = ctx.events[ORIGINAL] ?? ctx.events
  const { dispatch, parallel, register } = events
  let inParallel = false

  // A plugin may register on the root context or an agent's, so the context does not tell whose it is.
  events.register = function (label, hooks, callback, options) {
    const owner = foreignKey(this.ctx.fiber.entry) ?? tracer.context.getStore()?.owner
    return register.call(this, label, hooks, callback, { ...options, owner })
  }
  events.parallel = function (...args) {
    inParallel = true // It dispatches as an emit, but waits.
    return parallel.apply(this, args)
  }
  events.dispatch = function (type, args) {
    const scope = Object(args[0]) === args[0] ? args[0] : null
    const event = args[scope ? 1 : 0]
    if (typeof event !== 'string' || /^(internal|loader)\//.test(event))
      return dispatch.call(this, type, args)
    const awaited = inParallel || type !== 'emit' || event === 'session/flush'
    inParallel = false
    const callbacks = dispatch.call(this, type, args)
    if (event === 'session/event') onSessionEvent(...args)
    const filter = scope?.[FILTER]
    const hooks = events._hooks[event]?.filter(
      (hook) => hook.global || !filter || filter.call(scope, hook.ctx),
    )
    return callbacks.map((callback, index) => {
      const hook = hooks[index]
      const { owner } = hook
      const describe = () => ({
        label: event,
        listener: true,
        entry: hook.ctx.fiber.entry?.id,
        ...(owner && { owner, ...locate(hook.callback) }),
      })
      return tracer.holding(callback, hook, describe, {
        awaited,
        waterfall: type === 'waterfall',
        owner,
      })
    })
  }
}

/** Put `around(run, self)` about a method, once. */
export function wrap(object, method, around) {
  const wrapped = object[method]
  if (wrapped.wrapped) return
  const wrapper = function (...args) {
    return around(() => wrapped.apply(this, args), this)
  }
  Reflect.defineProperty(object, method, {
    value: Object.assign(wrapper, { wrapped }),
    writable: true,
    configurable: true,
  })
}

export function timeCalls(tracer, service, value, onCall) {
  if (!COSTLY_CALLS.has(service)) return
  let depth = 0 // A service's calls to itself are part of the outer one.
  for (const [, method] of methods(value)) {
    if (!COSTLY_CALLS.get(service).test(method)) continue
    const label = `${service}.${method}`
    wrap(value, method, (run, self) => {
      if (depth > 0) return run()
      // Through the service proxy, `ctx` is the caller's.
      const entry = self === value ? undefined : self?.ctx?.fiber.entry?.id
      onCall()
      depth++
      try {
        return tracer.call(`${label} ${entry}`, () => ({ label, entry }), run)
      } finally {
        depth--
      }
    })
  }
}

export function timePhase(tracer, object, method, label, entry) {
  wrap(object, method, (run) =>
    tracer.holding(run, label, () => ({ label, entry }), { awaited: true })(),
  )
}
