// Runs before the harness's own code, and again in each worker and each Node child process.
const { isMainThread } = require('node:worker_threads')

const { root, anchor, modules } = JSON.parse(process.env.DSHLAB_PRELOAD ?? '{}')
const isHarness = isMainThread && root !== undefined && process.env.DSHLAB_STARTED === undefined

if (isHarness) {
  process.env.DSHLAB_STARTED = '1'
  if (anchor) require('./host-modules.cjs').lendHostModules(anchor, root)
  for (const { path, config } of modules) require(path).preload?.(config)
}
