// A known cost in each kind of wait, and in memory. None needs a core, so load cannot stretch it.
import { randomFill } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'

export const name = 'planted'

const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)

export function apply(ctx, { boot, open, cold, warm, background, mib }) {
  // Another thread fills it, since that takes seconds on a busy machine.
  randomFill((globalThis.plantedMemory = Buffer.alloc(mib * 2 ** 20)), () => {})
  block(boot)

  let turns = 0
  ctx.on('agent/created', () => void block(open))
  // Half of a turn's cost lies after its preStep, where a wait that is defined wrongly misses it.
  const half = () => sleep((turns === 1 ? cold : warm) / 2)
  ctx.on('agent/pre-step', async (_, next) => {
    turns += 1
    await half()
    return next()
  })
  ctx.on('llm/stream', async function* (_, next) {
    await half()
    if (turns === 2) setTimeout(() => block(background), 1000)
    yield* next()
  })
}
