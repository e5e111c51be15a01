// What harness/walls/sandbox.py and launch.py tell the preload.
const path = require('node:path')

const orders = JSON.parse(process.env.DSHLAB_PRELOAD)

const isWithin = (folder, file) => {
  const way = path.relative(folder, file)
  return way !== '..' && !way.startsWith('..' + path.sep) && !path.isAbsolute(way)
}

/** Whether a file is part of the harness. An executable keeps its own under /snapshot. */
const isHostFile = (file) =>
  /^(\w:)?[\\/]snapshot[\\/]|[\\/]node_modules[\\/]@deepseek-ai[\\/]/.test(file) ||
  (orders.host != null && isWithin(orders.host, file))

module.exports = { ...orders, isWithin, isHostFile }
