// Times every listener and the costly service calls of a turn. The lab does the attributing.
import { pathToFileURL } from 'node:url'
import { Worker } from 'node:worker_threads'
import {
  ORIGINAL,
  describePlugin,
  isPlugin,
  methods,
  pluginFibers,
  replacedMethods,
  services,
} from './inventory.mjs'
import { Journal } from './journal.mjs'
import { Locator } from './locator.mjs'
import { Tracer } from './tracer.mjs'

export const name = 'dshlab-blame'

const FILTER = Symbol.for('cordis.filter')
const BOUNDARIES = new Set(['turn/start', 'step/start', 'turn/end'])
const COSTLY_CALLS = new Map([
  ['sessionQuery', /^[a-z]/],
  ['sessionPersistence', /^(load|read|inspect|list|open)/],
  ['tokenMeter', /^measure$/],
  ['compaction', /^compact(Now|Region)$/],
  ['sessions', /^flush$/],
])
const harnessUrl = pathToFileURL(process.argv[1].match(/^.*[\\/]node[\\/]/)[0]).href
const isStock = (url) =>
  !url || url.startsWith('node:') || url.includes(harnessUrl.slice('file://'.length))

export function apply(ctx, { intervalUs }) {
  const journal = new Journal()
  journal.clearMarks()
  const originUs = Number(process.hrtime.bigint() / 1000n) - performance.now() * 1000
  const sampler = new Worker(new URL('./sampler.mjs', import.meta.url), {
    workerData: { buffer: journal.buffer, originUs, intervalUs, harnessUrl },
  })
  sampler.unref()
  const tracer = new Tracer(journal, (site) => sampler.postMessage(['site', site]))
  // The sampler can name plugins even if this thread never gets to answer `describe`.
  const announce = (fiber) =>
    isPlugin(fiber) && sampler.postMessage(['plugin', describePlugin(fiber)])
  pluginFibers(ctx).forEach(announce)
  ctx.on('internal/plugin', (fiber) => void announce(fiber), { global: true })
  const locator = new Locator()
  const events = ctx.events[ORIGINAL] ?? ctx.events
  let session

  // Listeners are wrapped as they are dispatched, so it does not matter when or where they were added.
  const { dispatch, parallel } = events
  let inParallel = false
  events.parallel = function (...args) {
    inParallel = true // It dispatches as an emit, but waits.
    return parallel.apply(this, args)
  }
  events.dispatch = function (type, args) {
    const scope = Object(args[0]) === args[0] ? args[0] : null
    const event = args[scope ? 1 : 0]
    const awaited = inParallel || type !== 'emit' || event === 'session/flush'
    inParallel = false
    const callbacks = dispatch.call(this, type, args)
    if (!tracer.recording || typeof event !== 'string' || event.startsWith('internal/'))
      return callbacks
    if (event === 'session/event' && args[0] === session && BOUNDARIES.has(args[1].type))
      journal.mark(args[1].type)
    const filter = scope?.[FILTER]
    const hooks = events._hooks[event]?.filter(
      (hook) => hook.global || !filter || filter.call(scope, hook.ctx),
    )
    return callbacks.map((callback, index) => {
      const hook = hooks[index]
      const describe = () => ({
        label: event,
        listener: true,
        entry: hook.ctx.fiber.entry?.id,
        ...locator.locate(hook.callback),
      })
      return tracer.holding(callback, hook, describe, { awaited, waterfall: type === 'waterfall' })
    })
  }

  /** Put `around(run, self)` about a method, once. */
  function wrap(object, method, around) {
    const wrapped = object[method]
    if (wrapped.wrapped) return
    const wrapper = function (...args) {
      return tracer.recording
        ? around(() => wrapped.apply(this, args), this)
        : wrapped.apply(this, args)
    }
    Reflect.defineProperty(object, method, {
      value: Object.assign(wrapper, { wrapped }),
      writable: true,
      configurable: true,
    })
  }

  function timeCalls({ name: service, value }) {
    let depth = 0 // A service's calls to itself are part of the outer one.
    for (const [, method] of methods(value)) {
      if (!COSTLY_CALLS.get(service).test(method)) continue
      const label = `${service}.${method}`
      wrap(value, method, (run, self) => {
        if (depth > 0) return run()
        // Through the service proxy, `ctx` is the caller's.
        const entry = self === value ? undefined : self?.ctx?.fiber.entry?.id
        depth++
        try {
          return tracer.call(`${label} ${entry}`, () => ({ label, entry }), run)
        } finally {
          depth--
        }
      })
    }
  }

  function timePhase(object, method, label, entry) {
    wrap(object, method, (run) =>
      tracer.holding(run, label, () => ({ label, entry }), { awaited: true })(),
    )
  }

  ctx.on('dshlab/describe', ({ replacements }, agent) => {
    const plugins = () => pluginFibers(ctx).map((fiber) => describePlugin(fiber, locator))
    if (plugins().some(({ url }) => url === undefined)) locator.readScripts()
    const objects = [
      ...services(ctx),
      ...(agent
        ? [
            { name: 'agent', value: agent },
            { name: 'session', value: agent.session },
          ]
        : []),
    ]
    const replaced = replacements ? replacedMethods(objects, locator, isStock) : []
    return { harness_url: harnessUrl, plugins: plugins(), replaced }
  })

  ctx.on('dshlab/arm', (_, agent) => {
    for (const hook of Object.values(events._hooks).flat()) locator.locate(hook.callback) // Not during the turn.
    for (const service of services(ctx)) {
      if (COSTLY_CALLS.has(service.name)) timeCalls(service)
      if (service.name === 'systemPrompt')
        timePhase(service.value, 'assemble', 'prompt assembly', service.fiber.entry?.id)
    }
    if (agent) timePhase(agent.inbox, 'claim', 'inbox', agent.ctx.fiber.entry?.id)
    session = agent?.session
    tracer.start()
  })

  // The built-in has no frame in a profile, where its waiting would pass for the caller's work.
  const { wait } = Atomics
  Atomics.wait = function atomicsWait(...args) {
    return wait(...args)
  }

  // The mock model asks for no tool, but a plugin might run one itself or answer in its place.
  ctx.on('tools/execute', () => Promise.reject(new Error('dshlab blame runs no tool')), {
    prepend: true,
  })
}
