// The stall study's positive control: block the first pre-step of the process for a known time.
export const name = 'stall-delay'

export function apply(ctx, { delay_ms }) {
  let remaining_ms = delay_ms
  ctx.on('agent/pre-step', (_, next) => {
    const until = performance.now() + remaining_ms
    remaining_ms = 0
    while (performance.now() < until);
    return next()
  })
}
