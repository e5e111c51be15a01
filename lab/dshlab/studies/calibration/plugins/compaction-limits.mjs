// Finds where the harness compacts, by showing its own engines contexts of different sizes.
import { bare } from '../../../recorder/plugins/interfaces.mjs'

export const name = 'dshlab-compaction-limits'

/** Run `work` while `owner` has another method of that name. */
async function swapped(owner, method, standIn, work) {
  const real = owner[method]
  owner[method] = standIn
  try {
    return await work()
  } finally {
    owner[method] = real
  }
}

export function apply(ctx) {
  const { signal } = new AbortController()

  /** Whether the engine begins to compact when the meter reports this many tokens. */
  async function compactsAt(engine, agent, tokens) {
    const meter = bare(ctx.get('tokenMeter'))
    const real = meter.measure(agent.session)
    const nodes = real.nodes.map((node) => ({ ...node, tokens }))
    const measure = () => ({ ...real, totalTokens: tokens, nodes })
    let began = false
    const stop = () => {
      began = true
      throw new Error('only a question')
    }
    // An engine also throws if its settings do not fit the window. A turn then goes on uncompacted.
    const ask = () => engine.compactIfNeeded(agent, 'pressure', signal)
    await swapped(meter, 'measure', measure, () =>
      swapped(bare(engine), 'compactRegion', stop, ask),
    ).catch(() => {})
    return began
  }

  async function thresholdOf(engine, agent, windowTokens) {
    if (engine.config?.auto === false) return Infinity
    if (!engine.compactIfNeeded) throw new Error('it has no compaction.compactIfNeeded')
    if (!(await compactsAt(engine, agent, windowTokens))) return Infinity
    let [under, over] = [0, windowTokens]
    while (over - under > 1) {
      const middle = Math.floor((under + over) / 2)
      if (await compactsAt(engine, agent, middle)) over = middle
      else under = middle
    }
    return over
  }

  let earliest

  ctx.on('dshlab/compaction_threshold', async ({ windowTokens, request }, agent) => {
    const header = agent.session.requestHeader()
    agent.session.requestHeader = () => ({ ...header, config: request ?? header.config })
    // The web app has an engine in the agent's preset, and the host may have one beside it.
    const ofPreset = ctx.get('agentPresets')?.serviceFor(agent, 'compaction')
    const engines = [ctx.get('compaction'), ofPreset].filter(Boolean)
    const thresholds = []
    for (const engine of engines) thresholds.push(await thresholdOf(engine, agent, windowTokens))
    const least = Math.min(...thresholds)
    earliest = engines[thresholds.indexOf(least)]
    return least === Infinity ? null : least
  })

  // Only its request matters, which the mock model keeps.
  ctx.on('dshlab/compaction_summary', async (_, agent) => {
    await earliest?.compactNow(agent, signal).catch(() => {})
    return null
  })
}
