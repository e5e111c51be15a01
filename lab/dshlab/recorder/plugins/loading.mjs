// Times the import and the `apply` of every plugin.
import { registerHooks } from 'node:module'
import { nowMs } from './clock.mjs'
import { describeRow, foreignKey } from './inventory.mjs'

const LOADER = '@deepseek-ai/cordis-plugin-loader'

/** Call back with the loader's module as soon as the harness has imported it. */
export function whenLoaderLoads(callback) {
  let found = false
  const hooks = registerHooks({
    resolve(specifier, context, next) {
      const resolved = next(specifier, context)
      if (specifier === LOADER && !found) {
        found = true
        queueMicrotask(() => (hooks.deregister(), import(resolved.url).then(callback)))
      }
      return resolved
    },
  })
}

/** `onRoot(ctx)` is called before the first row loads, and `onProgress(count)` as loads go by. */
export function watchLoading({ Entry }, options) {
  const { tracer, journal, onRoot, onProgress } = options
  const loading = { stockImports: 0, foreign: 0 }
  const watched = new Set()
  let root, importing

  function counted(counter, run) {
    const change = (by) => {
      loading[counter] += by
      onProgress(loading.foreign)
      tracer.update()
    }
    let result
    change(1)
    try {
      return (result = run())
    } finally {
      const done = () => change(-1)
      if (result instanceof Promise) result.then(done, done)
      else done()
    }
  }

  function traced(label, entry, run, more) {
    const describe = () => ({ label, entry: entry.id })
    const how = { owner: foreignKey(entry), detached: true, ...more }
    // Newer releases start without a plugin that fails, and may not say why.
    const failed = (error) =>
      how.owner && journal.write('load-error', { message: String(error?.message ?? error) })
    const from_ms = nowMs()
    const loaded = () =>
      how.isDormant?.() || journal.write('loaded', { id: entry.id, from_ms, at_ms: nowMs() })
    try {
      const result = tracer.holding(run, `${label} ${entry.id}`, describe, how)()
      if (how.awaited && result instanceof Promise) result.then(loaded, failed)
      return result
    } catch (error) {
      failed(error)
      throw error
    }
  }

  const { init } = Entry.prototype
  Entry.prototype.init = function () {
    if (!root) watchApply((root = this.ctx.root))
    journal.write('plugin', describeRow(this))
    importing = this
    watchImports(Object.getPrototypeOf(this.parent.tree))
    return init.call(this)
  }

  // Each kind of tree, such as an agent preset's, may have its own way to import.
  function watchImports(trees) {
    if (watched.has(trees)) return
    watched.add(trees)
    const { import: importModule } = trees
    trees.import = function (...args) {
      const entry = importing
      const run = () => importModule.apply(this, args)
      if (entry?.options.name !== args[0]) return run()
      importing = undefined
      if (!foreignKey(entry)) return counted('stockImports', run)
      // All rows are imported at once, so one is waited for only when the stock ones have arrived.
      const how = { awaited: true, isDormant: () => loading.stockImports > 0 }
      return counted('foreign', () => traced('import', entry, run, how))
    }
  }

  function watchApply(ctx) {
    const fibers = Object.getPrototypeOf(ctx.fiber)
    const { _execute: execute } = fibers
    fibers._execute = function (runner) {
      const { entry, runtime } = this
      if (runner !== this._runner || !entry) return execute.call(this, runner)
      const run = () => execute.call(this, runner)
      // The harness waits for a row, but not for what that starts inside itself.
      const isRow = this.parent.fiber.entry !== entry
      if (isRow && runtime.name) journal.write('name', { id: entry.id, name: runtime.name })
      if (!isRow || !foreignKey(entry)) return traced('apply', entry, run)
      return counted('foreign', () => traced('apply', entry, run, { awaited: true }))
    }
    onRoot(ctx)
  }
}
