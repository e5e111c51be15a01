// Runs before the harness's own code, and again in each worker and each Node child process.
const { syncBuiltinESMExports } = require('node:module')
const { isMainThread } = require('node:worker_threads')
const orders = require('./orders.cjs')

require('./guard/files.cjs')
require('./guard/sqlite.cjs')
require('./guard/diagnostics.cjs')
require('./guard/network.cjs')
require('./guard/programs.cjs')
syncBuiltinESMExports()

if (isMainThread && process.env.DSHLAB_STARTED === undefined) {
  process.env.DSHLAB_STARTED = '1'
  if (orders.errand) require('./errands.cjs')
  else require('./rows.cjs')
  if (orders.anchor) require('./host-modules.cjs')
  for (const { path, config } of orders.modules ?? []) {
    // An instrument can then tell how long it took to load.
    const { user, system } = process.threadCpuUsage?.() ?? process.cpuUsage()
    const setUp = { sinceMs: performance.now(), sinceCpuMs: (user + system) / 1000 }
    require(path).preload?.(config, setUp)
  }
}
