// Plants a delay before each step, to see whether the lab can time a build that it does not know.
export const name = 'dshlab-self-test'

export function apply(ctx, { delayMs }) {
  ctx.on('agent/pre-step', async (_, next) => {
    await new Promise((resolve) => setTimeout(resolve, delayMs))
    return next()
  })
}
