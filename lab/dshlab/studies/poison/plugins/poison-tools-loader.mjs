// Loads @deepseek-ai/dsh-tools twice, as an install with two copies of it does. Preload this file
// with `node --import URL?copies=2&symbol=shared`; as a plugin it reports what was really loaded.
import { registerHooks } from 'node:module'

export const name = 'poison-tools-loader'

const TOOLS = '@deepseek-ai/dsh-tools'
const KEY = `("${TOOLS}.scheduler")`
const options = new URL(import.meta.url).searchParams
const loaded = (globalThis[Symbol.for('dshlab.tools-copies')] ??= { copies: 0, shared: 0 })

function resolve(specifier, context, nextResolve) {
  const found = nextResolve(specifier, context)
  const forAgentLoop = specifier === TOOLS && context.parentURL?.includes('/dsh-agent-loop/')
  return forAgentLoop && options.get('copies') === '2' ? { ...found, url: `${found.url}?second` } : found
}

function load(url, context, nextLoad) {
  const module = nextLoad(url, context)
  if (!url.includes(`/${TOOLS}/lib/index.js`)) return module
  let source = String(module.source)
  if (options.get('symbol') === 'shared') source = source.replace(`Symbol${KEY}`, `Symbol.for${KEY}`)
  loaded.copies += 1
  loaded.shared += source.includes(`Symbol.for${KEY}`)
  return { ...module, source }
}

if (options.has('copies')) registerHooks({ resolve, load })

export function apply(ctx) {
  ctx.on('dshlab/tools-copies', () => loaded)
}
