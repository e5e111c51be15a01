// Plants a delay before each step, to see whether the lab can time a build that it does not know.
export const name = 'dshlab-self-test'

export function apply(ctx, { delayMs }) {
  let heldMs = null
  ctx.on('agent/pre-step', async (_, next) => {
    const beganMs = performance.now()
    await new Promise((resolve) => setTimeout(resolve, delayMs))
    heldMs ??= performance.now() - beganMs
    return next()
  })
  ctx.on('dshlab/held_ms', () => heldMs)
}
