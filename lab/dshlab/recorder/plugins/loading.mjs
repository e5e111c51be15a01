// Times the import and the `apply` of every plugin.
import { registerHooks } from 'node:module'
import { nowMs } from './clock.mjs'
import { rootOf } from './interfaces.mjs'
import { describeRow, foreignKey } from './inventory.mjs'
import { whenSettled } from './tracer.mjs'

const LOADER = '@deepseek-ai/cordis-plugin-loader'
const noted = new WeakSet()

function note(entry, journal) {
  noted.add(entry)
  journal.write('plugin', describeRow(entry))
}

/** A hook that DSH no longer calls throws no error, so the rows are counted once they are there. */
export function noteMissedRows(ctx, journal) {
  for (const entry of ctx.get('loader').entries()) {
    if (!entry.fiber) continue
    if (!entry.fiber.entry) journal.off('listeners') // Nothing tells whose they are.
    if (!noted.has(entry)) journal.off('loading'), note(entry, journal)
  }
}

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

/**
 * `onRoot(ctx)` is called before the first row loads, and `onProgress(count)` as loads go by.
 * Or else rows are loading already, `under` the root context.
 */
export function watchLoading({ Entry }, options) {
  const { tracer, journal, under, onRoot, onProgress, onError } = options
  const loading = { stockImports: 0, foreign: 0 }
  const watched = new Set()
  let root, importing

  function counted(counter, run) {
    const change = (by) => {
      loading[counter] += by
      onProgress?.(loading.foreign)
      tracer.update()
    }
    let result
    change(1)
    try {
      return (result = run())
    } finally {
      whenSettled(result, () => change(-1))
    }
  }

  function traced(label, entry, run, more) {
    const describe = () => ({ label, entry: entry.id })
    const how = { owner: foreignKey(entry), detached: true, ...more }
    const failed = (error) => how.owner && onError?.(error)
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
  if (!init) throw new Error('no Entry.init')
  Entry.prototype.init = function (...args) {
    try {
      if (!root) watchApply((root = rootOf(this.ctx)))
      note(this, journal)
      importing = this
      watchImports(Object.getPrototypeOf(this.parent.tree))
    } catch {
      journal.off('loading')
    }
    return init.apply(this, args)
  }

  // Each kind of tree, such as an agent preset's, may have its own way to import.
  function watchImports(trees) {
    if (watched.has(trees)) return
    watched.add(trees)
    const { import: importModule } = trees
    if (!importModule) return journal.off('loading')
    trees.import = function (...args) {
      const entry = importing
      const run = () => importModule.apply(this, args)
      if (entry?.options.name !== args[0]) return run()
      importing = undefined
      return timeImport(entry, run)
    }
  }

  function timeImport(entry, run) {
    if (!foreignKey(entry)) return counted('stockImports', run)
    // All rows are imported at once, so one is waited for only when the stock ones have arrived.
    const how = { awaited: true, isDormant: () => loading.stockImports > 0 }
    return counted('foreign', () => traced('import', entry, run, how))
  }

  /** An import under way has ended when its row gets a fiber, or fails. */
  function join(ctx) {
    const ends = new Map()
    ctx.on('internal/plugin', (fiber) => ends.get(fiber.entry)?.(), { global: true })
    for (const entry of ctx.get('loader').entries()) {
      if (!entry._initTask && !entry.fiber) continue
      note(entry, journal)
      if (entry.fiber) continue
      const imported = new Promise((end) => (ends.set(entry, end), entry._initTask.then(end, end)))
      timeImport(entry, () => imported)
    }
  }

  function watchApply(ctx) {
    const fibers = Object.getPrototypeOf(ctx.fiber)
    const { _execute: execute } = fibers
    if (!execute) return journal.off('loading'), onRoot?.(ctx)
    fibers._execute = function (...args) {
      const { entry, runtime } = this
      const run = () => execute.apply(this, args)
      if (!this._runner) journal.off('loading')
      if (args[0] !== this._runner || !entry) return run()
      let isAwaited
      try {
        if (under && !noted.has(entry)) journal.off('loading'), note(entry, journal)
        // The harness waits for a row, but not for what that starts inside itself.
        const isRow = this.parent.fiber.entry !== entry
        if (isRow && runtime.name) journal.write('name', { id: entry.id, name: runtime.name })
        isAwaited = foreignKey(entry) && isRow
      } catch {
        return journal.off('loading'), run()
      }
      if (!isAwaited) return traced('apply', entry, run)
      return counted('foreign', () => traced('apply', entry, run, { awaited: true }))
    }
    onRoot?.(ctx)
  }

  if (under) {
    watchApply((root = under))
    join(under)
  }
}
