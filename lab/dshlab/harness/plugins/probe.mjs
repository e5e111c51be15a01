// Lets the lab drive one agent. Other plugins add operations with
// ctx.on('dshlab/NAME', (params, agent) => result).
import { randomUUID } from 'node:crypto'
import { connect } from './channel.mjs'

export const name = 'dshlab-probe'

const rows = process[Symbol.for('dshlab.rows')]
// An unknown build is checked for these, so that it either works or says what it lacks.
const NEEDED = { agents: ['create', 'resume'], sessions: ['flush'] }
const NEEDED_OF_AGENT = ['followup', 'whenIdle', 'session.seq', 'session.surface.nodes']

const ROUTE = { provider: 'deepseek-official', model: 'deepseek-v4-flash' }
const STAND_IN = 'dshlab_stand_in'
const MARKED = new Set([
  'turn/start',
  'step/start',
  'turn/end',
  'compaction/start',
  'compaction/end',
])

export function apply(ctx) {
  let agent, opened, standIn

  function service(name) {
    const found = ctx.get(name)
    if (found === undefined) throw new Error(`it has no service ${name}`)
    return found
  }

  function requireAll(owner, label, names) {
    const has = (name) => name.split('.').reduce((value, key) => value?.[key], owner) !== undefined
    const missing = names.filter((name) => !has(name)).map((name) => `${label}.${name}`)
    if (missing.length > 0) throw new Error(`it has no ${missing.join(', ')}`)
  }

  const size = () => ({ seq: agent.session.seq, surface_nodes: agent.session.surface.nodes.length })

  /** In the web profile, tools and compaction come from a preset mounted on each agent. */
  async function open(method, options, wantedPreset, model) {
    const presets = ctx.get('agentPresets')
    const preset = await presets?.resolve(wantedPreset ?? undefined).catch(() => presets.resolve())
    const setup = preset && (async (agentCtx) => void (await presets.mount(agentCtx, preset.id)))
    const agentOptions = model ? { ...ROUTE, model } : ROUTE
    const started = performance.now()
    opened = await service('agents')[method]({ ...options, agentOptions, setup })
    agent = opened.agent
    const load_ms = performance.now() - started
    requireAll(agent, 'agent', NEEDED_OF_AGENT)
    return { session_id: agent.session.id, load_ms, preset: preset?.id ?? null, ...size() }
  }

  /** Run `work`, sending the time of each boundary event the moment it is appended. */
  async function marking(note, work) {
    const mark = (type, details) => note({ type, at_ms: performance.now(), ...size(), ...details })
    const seqBefore = agent.session.seq
    let hasHeard = false
    const onEvent = (session, { type, seq, data }) => {
      hasHeard = true
      if (session === agent.session && MARKED.has(type)) mark(type, { seq, reason: data.reason })
    }
    // First in line, so other listeners to turn/start fall inside the window, as in the log.
    const stop = ctx.on('session/event', onEvent, { prepend: true })
    try {
      mark('begin')
      const result = await work()
      if (!hasHeard && agent.session.seq > seqBefore) throw new Error('it sends no session/event')
      mark('end')
      return result
    } finally {
      stop()
    }
  }

  const operations = {
    async ready() {
      const app = ctx.get('appReady')
      await (app ? new Promise((resolve) => app.onReady(resolve)) : service('loader').await())
      if (!rows?.isAttached()) throw new Error('it does not run the preload that confines it')
      for (const [name, methods] of Object.entries(NEEDED)) requireAll(service(name), name, methods)
    },

    row_config({ id }) {
      const row = [...service('loader').entries()].find(({ options }) => options.id === id)
      return rows.configs.get(id) ?? row?.options.config ?? null
    },

    create: ({ sessionId }) => open('create', { sessionId, meta: { cwd: process.cwd() } }),

    resume: ({ sessionId, preset, model }) =>
      open('resume', { resumeSessionId: sessionId }, preset, model),

    turn: ({ text }, note) =>
      marking(note, () => {
        const content = [{ type: 'text', text }]
        agent.followup({ id: randomUUID(), role: 'user', content, source: { kind: 'user' } })
        return agent.whenIdle()
      }),

    compact: (_, note) =>
      marking(note, async () => {
        const { signal } = new AbortController()
        const run = await ctx.get('commands')?.execute(agent, '/compact', [], signal)
        if (run === undefined) throw new Error('this profile has no /compact command')
        return run.result
      }),

    /** A tool that does nothing, for turns of many steps. */
    stand_in() {
      requireAll(service('tools'), 'tools', ['register'])
      standIn ??= service('tools').register({
        name: STAND_IN,
        description: 'Does nothing.',
        parameters: { type: 'object', properties: {} },
        output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
        execute: async () => 'A line of a result.\n'.repeat(50),
      })
      return STAND_IN
    },

    measure({ bare }) {
      const proxy = service('tokenMeter')
      const meter = bare ? proxy[Symbol.for('cordis.original')] : proxy
      const started = performance.now()
      const measured = meter.measure(agent.session)
      return { elapsed_ms: performance.now() - started, measured }
    },

    flush: () =>
      service('sessions')
        .flush(agent.session)
        .then(() => null),

    async unload() {
      await service('sessions').flush(agent.session)
      await opened.dispose()
      agent = opened = undefined
    },
  }

  function handle(operation, params, note) {
    if (Object.hasOwn(operations, operation)) return operations[operation](params, note)
    return ctx.waterfall(`dshlab/${operation}`, params, agent, () => {
      throw new Error(`no loaded plugin offers the operation ${operation}`)
    })
  }

  ctx.effect(() => {
    const socket = connect(handle)
    return () => socket.destroy()
  })
}
