// A plugin whose cost follows its config: `constantMs`, plus `ms` times a law of the session's size
// (1 at `seq` events and `nodes` surface nodes), spent `at` one place, `by` one means.
import { existsSync, writeFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'

export const name = 'growing'
export const inject = ['tokenMeter']

const LAWS = {
  seq: (seq) => seq,
  surface: (_, surface) => surface,
  both: (seq, surface) => seq * surface,
  quadratic: (seq) => seq * seq,
}
const MEANS = {
  sleep,
  spin(ms) {
    for (const end = performance.now() + ms; performance.now() < end; );
  },
  // A fixed amount of work, which takes longer on a busy machine.
  work(ms) {
    let sum = 0
    for (let i = 0; i < ms * 14_000; i++) sum += Math.sin(i)
    return sum
  },
}

export function apply(ctx, config) {
  const { constantMs = 0, ms = 0, law = 'seq', at = 'pre-step', by = 'spin' } = config
  const { seq = 100_000, nodes = 4000 } = config

  function spend(session) {
    const share = LAWS[law](session.seq / seq, session.surface.nodes.length / nodes)
    return MEANS[by](constantMs + ms * share)
  }

  const stored = `${process.env.DSH_HOME}/imported`
  if (config.onceMs && !existsSync(stored)) {
    MEANS.work(config.onceMs)
    writeFileSync(stored, '')
  }

  let current
  ctx.on('agent/created', ({ agent }) => {
    current = agent.session
    if (at === 'open') spend(current)
  })
  ctx.on('agent/pre-step', async ({ agent }, next) => {
    if (at === 'pre-step') await spend(agent.session)
    if (at === 'timer') setTimeout(() => spend(agent.session), 300)
    if (at === 'meter') ctx.tokenMeter.measure(agent.session) // Stock would do this a moment later.
    if (at === 'forget') ctx.tokenMeter[Symbol.for('cordis.original')].states.delete(agent.session)
    return next()
  })
  ctx.on('tools/pre-execute', async (_, next) => {
    if (at === 'tool') await spend(current)
    return next()
  })
  ctx.on('session/event', (session, { type }) => {
    if (at === 'turn-end' && type === 'turn/end') spend(session)
  })
  ctx.on('llm/stream', async function* (_, next) {
    for await (const chunk of next()) {
      if (at === 'chunk') spend(current)
      yield chunk
    }
    if (at === 'stream') await spend(current)
  })
}
