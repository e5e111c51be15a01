// A plugin that lies outside the profile gets the host's modules, as it would once installed.
const { createRequire, isBuiltin, registerHooks } = require('node:module')
const { pathToFileURL } = require('node:url')

const HOST_SCOPE = '@deepseek-ai/'

/** `anchor` is a module in the private profile, where the harness's own rules of lookup apply. */
exports.lendHostModules = (anchor, root) => {
  const inside = pathToFileURL(root).href + '/'
  const importFromHost = require(anchor).resolve
  const requireFromHost = (name) => pathToFileURL(createRequire(anchor).resolve(name)).href
  let host

  function isForeign(parent) {
    // The folder that holds the harness's packages. An executable names it only once it has begun.
    host ??= parent.match(/^.*?\/node_modules\/(?=.*@deepseek-ai\/dsh\/)/)?.[0]
    return host !== undefined && !parent.startsWith(host) && !parent.startsWith(inside)
  }

  registerHooks?.({
    resolve(specifier, context, next) {
      const isBare = /^[@\w][^:]*$/.test(specifier) && !isBuiltin(specifier)
      if (!isForeign(context.parentURL ?? inside) || !isBare) return next(specifier, context)
      const fromHost = () => {
        const find = [...context.conditions].includes('require') ? requireFromHost : importFromHost
        return { url: find(specifier), shortCircuit: true }
      }
      const own = () => next(specifier, context)
      // A plugin's checkout has its own copy of the host's packages, which would be a second set.
      const [first, second] = specifier.startsWith(HOST_SCOPE) ? [fromHost, own] : [own, fromHost]
      try {
        return first()
      } catch (error) {
        try {
          return second()
        } catch (other) {
          throw first === own ? error : other
        }
      }
    },
  })
}
