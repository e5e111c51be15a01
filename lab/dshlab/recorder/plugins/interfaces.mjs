// What differs between builds of DSH and cordis. benchmarks/newer_builds.py lists what else we use.
import { setImmediate as nextTurn } from 'node:timers/promises'

const ROOT = Symbol.for('cordis.root')
const ORIGINAL = Symbol.for('cordis.original')

/** A service without the proxy that cordis hands out. */
export const bare = (service) => service?.[ORIGINAL] ?? service

/** `ctx.root` throws in builds that have the symbol. With neither, a row's own context will do. */
export const rootOf = (ctx) => ctx[ROOT] ?? ('root' in ctx ? ctx.root : ctx)

/** Builds before 0.1.2 have no `appReady`. */
export function whenReady(ctx, onReady) {
  const app = ctx.get('appReady')
  if (app) app.onReady(onReady)
  else nextTurn().then(() => ctx.get('loader').await()).then(onReady, () => {})
}

/**
 * Each event runs the callbacks that `around(type, args, find)` returns. `find()` gives its own, and
 * takes the scope and the name off `args`. Builds with `_resolve` no longer go through `dispatch`.
 */
export function aroundDispatch(events, around) {
  const { dispatch, _resolve } = events
  if (_resolve)
    events._resolve = function (type, args) {
      let found
      const callbacks = around(type, args, () => (found = _resolve.call(this, type, args))[1])
      return callbacks === found[1] ? found : found.with(1, callbacks)
    }
  else if (dispatch)
    events.dispatch = function (type, args) {
      return around(type, args, () => dispatch.call(this, type, args))
    }
  else throw new Error('no events.dispatch')
}
