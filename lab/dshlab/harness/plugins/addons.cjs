// An executable unpacks a native module into the home before it loads it, and with it every package
// of the same scope. For DeepSeek's own that is 60 MB, and our home is new at each launch.
const fs = require('node:fs')
const { wrap } = require('./guard/refusals.cjs')

const OWN_ADDON = /^(?:\\\\\?\\)?(.*[\\/]node_modules[\\/]@deepseek-ai)[\\/]([^\\/]+)[\\/]/

/** Call it once the executable has put its own `dlopen` in place, which is after the preload. */
exports.unpackOnlyTheAddonsPackage = () =>
  wrap(process, 'dlopen', (original, args) => {
    const [, scope, name] = OWN_ADDON.exec(args[1]) ?? []
    if (!scope) return original(...args)
    const { readdirSync } = fs
    fs.readdirSync = (folder, ...rest) =>
      readdirSync(folder, ...rest).filter((it) => folder !== scope || (it.name ?? it) === name)
    try {
      return original(...args)
    } finally {
      fs.readdirSync = readdirSync
    }
  })
