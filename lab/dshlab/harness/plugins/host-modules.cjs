// A plugin that lies outside the profile gets the host's modules, as it would once installed.
// `anchor` is a module in the private profile, where the harness's own rules of lookup apply.
const { existsSync } = require('node:fs')
const { createRequire, isBuiltin, registerHooks } = require('node:module')
const path = require('node:path')
const { fileURLToPath, pathToFileURL } = require('node:url')
const { anchor, isHostFile, isWithin, root } = require('./orders.cjs')

const importFromHost = require(anchor).resolve
const requireFromHost = (name) => pathToFileURL(createRequire(anchor).resolve(name)).href
let isAskingHost = false

function isOutside(url) {
  if (!url?.startsWith('file:') || url.includes('/node_modules/@deepseek-ai/')) return false
  const file = fileURLToPath(url)
  return !isHostFile(file) && !isWithin(root, file)
}

/** Whether the package around a file would be installed with its own copy of a module. */
function bringsOwn(file, specifier) {
  const folder = path.dirname(file)
  const manifest = path.join(folder, 'package.json')
  const { name, dependencies = {} } = existsSync(manifest) ? require(manifest) : {}
  if (name === undefined) return folder !== file && bringsOwn(folder, specifier)
  return specifier.split('/', 2).join('/') in dependencies
}

function fromHost(specifier, { conditions }) {
  const find = [...conditions].includes('require') ? requireFromHost : importFromHost
  isAskingHost = true
  try {
    return { url: find(specifier), shortCircuit: true }
  } finally {
    isAskingHost = false
  }
}

registerHooks?.({
  resolve(specifier, context, own) {
    const isPackage = /^[@\w][^:]*$/.test(specifier) && !isBuiltin(specifier)
    if (isAskingHost || !isPackage || !isOutside(context.parentURL)) return own(specifier, context)
    // A checkout has the host's packages for its tests too, and those would be a second set.
    const isHosts =
      specifier.startsWith('@deepseek-ai/') &&
      !bringsOwn(fileURLToPath(context.parentURL), specifier)
    const [first, second] = isHosts ? [fromHost, own] : [own, fromHost]
    try {
      return first(specifier, context)
    } catch (error) {
      try {
        return second(specifier, context)
      } catch (other) {
        throw first === own ? error : other
      }
    }
  },
})
