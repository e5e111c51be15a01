// Times every listener and the costly service calls. The lab does the attributing.
import { types } from 'node:util'
import { aroundDispatch, bare } from './interfaces.mjs'
import { foreignKey, methods } from './inventory.mjs'
import { caller } from './locator.mjs'

const FILTER = Symbol.for('cordis.filter')
const COSTLY_CALLS = new Map([
  ['sessionQuery', /^[a-z]/],
  ['sessionPersistence', /^(load|read|inspect|list|open)/],
  ['tokenMeter', /^measure$/],
  ['compaction', /^compact(Now|Region)$/],
  ['sessions', /^flush$/],
])

const UNTIMED = /^(internal|loader|dshlab)\//
const TOKEN = /(?=[\w-]*\d)[\w-]{20,}/g // A key, or an id, in the path of a route.

// In a live DSH, other events are awaited too, but by background work or for the user's answer.
const HOLDS_A_TURN = /^(agent|llm|tools|session|system-prompt)\//
const THEIRS = new Map([
  ['llm/stream', 'model'],
  ['tools/execute', 'tool'],
])

const isChunk = (event, args) => event === 'session/event' && args[1]?.type === 'assistant/chunk'

/** Listeners are wrapped as they are dispatched, so it does not matter when or where they were added. */
export function watchListeners(ctx, recorder, isLive) {
  const { tracer, journal } = recorder
  const events = bare(ctx.events)
  const { parallel, register, _hooks } = events
  if (!(parallel && register && _hooks)) throw new Error('no such events')
  let inParallel = false

  // A plugin may register on the root context or an agent's, so the context does not tell whose it is.
  events.register = function (label, hooks, callback, options, ...rest) {
    const mine = recorder.tryInstrument('listeners', () => {
      const ofRow = foreignKey(this.ctx.fiber.entry)
      const owner = ofRow ?? tracer.context.getStore()?.owner
      const place = owner && caller()
      const isStock = !ofRow && place?.url?.includes('/node_modules/@deepseek-ai/dsh')
      return owner && !isStock && { owner, place }
    })
    return register.call(this, label, hooks, callback, mine ? { ...options, ...mine } : options, ...rest)
  }
  events.parallel = function (...args) {
    inParallel = true // It dispatches as an emit, but waits.
    try {
      return parallel.apply(this, args)
    } finally {
      inParallel = false
    }
  }
  aroundDispatch(events, (type, args, find) => {
    if (args[0] === 'internal/dispatch' || journal.isClosed) return find()
    const scope = Object(args[0]) === args[0] ? args[0] : null
    const event = args[scope ? 1 : 0]
    if (typeof event !== 'string' || UNTIMED.test(event)) return find()
    const isAwaited = inParallel || type !== 'emit' || event === 'session/flush'
    inParallel = false
    const callbacks = find()
    try {
      if (isLive && type === 'waterfall' && THEIRS.has(event))
        args.push(tracer.asTheirs(THEIRS.get(event), args.pop()))
      if (isLive && !_hooks[event]?.some((hook) => hook.owner)) return callbacks
      const awaited = isAwaited && (!isLive || HOLDS_A_TURN.test(event))
      const isForAChunk = event === 'agent/assistant-stream' || isChunk(event, args)
      return timed(callbacks, event, scope, awaited, type === 'waterfall', isForAChunk)
    } catch {
      journal.off('listeners')
      return callbacks
    }
  })

  function timed(callbacks, event, scope, awaited, waterfall, isForAChunk) {
    const filter = scope?.[FILTER]
    let hooks = _hooks[event] ?? []
    if (hooks.length > callbacks.length)
      hooks = hooks.filter((hook) => hook.global || filter.call(scope, hook.ctx))
    return callbacks.map((callback, index) => {
      const hook = hooks[index]
      const { owner, place } = hook
      if (isLive && !owner) return callback
      // By where it was written, since each session may add a listener of its own.
      hook.siteKey ??= `${event} ${owner ?? hook.ctx.fiber.entry?.id} ${place?.url} ${place?.line}`
      const describe = () => ({
        label: event,
        listener: true,
        entry: hook.ctx.fiber.entry?.id,
        ...(owner && { owner, ...place }),
      })
      return tracer.holding(callback, hook.siteKey, describe, { awaited, waterfall, owner, isForAChunk })
    })
  }
}

/** A plugin's page sets its routes off. Only the path that it registered is noted. */
export function watchRoutes(webServer, recorder) {
  const { tracer, journal } = recorder
  wrap(webServer, 'register', (run, self, args) => {
    recorder.tryInstrument('routes', () => {
      const owner = foreignKey(self.ctx.fiber.entry)
      if (!owner) return
      const [route, place] = [args[0], caller()]
      const label = `route ${route.path}`.replace(TOKEN, '*')
      const describe = () => ({ label, owner, ...place })
      const handler = (...given) =>
        tracer.holding(route.handler, `${owner} ${label}`, describe, { owner }).apply(route, given)
      args[0] = { ...route, handler }
      journal.looked('route', { owner })
    })
    return run()
  })
}

/**
 * Put `around(run, self, args)` about a method, once. It goes where the method is defined, so that a
 * plugin may still replace that, on the object or on its class.
 */
export function wrap(object, method, around) {
  const wrapped = object[method]
  if (wrapped.wrapped) return
  while (!Object.hasOwn(object, method)) object = Object.getPrototypeOf(object)
  const wrapper = function (...args) {
    return around(() => wrapped.apply(this, args), this, args)
  }
  Object.defineProperty(wrapper, 'wrapped', { value: wrapped })
  Reflect.defineProperty(object, method, { value: wrapper, writable: true, configurable: true })
}

export function timeCalls(recorder, service, value, onCall) {
  if (!COSTLY_CALLS.has(service)) return
  let depth = 0 // A service's calls to itself are part of the outer one.
  for (const [, method] of methods(value)) {
    if (!COSTLY_CALLS.get(service).test(method)) continue
    const label = `${service}.${method}`
    wrap(value, method, (run, self) => {
      if (depth > 0) return run()
      // Through the service proxy, `ctx` is the caller's.
      const entry = recorder.tryInstrument('service calls', () =>
        self === value ? undefined : self?.ctx?.fiber?.entry?.id,
      )
      onCall()
      depth++
      try {
        return recorder.tracer.call(label, entry, run, types.isAsyncFunction(value[method]?.wrapped))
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
