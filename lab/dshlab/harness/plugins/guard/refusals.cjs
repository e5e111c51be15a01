// Says what the guard refused: at once to those in this thread, and in the journal to the lab.
const { AsyncLocalStorage } = require('node:async_hooks')
const { channel } = require('node:diagnostics_channel')
const { record } = require('../journal.cjs')

const MOST_RECORDED = 500 // Of each kind. A plugin may retry for ever.
const counts = {}

/** The stack, deep enough to get past a library to the plugin that called it. */
function stackHere() {
  const { stackTraceLimit, prepareStackTrace } = Error
  Object.assign(Error, { stackTraceLimit: 60, prepareStackTrace: undefined })
  const { stack } = new Error()
  Object.assign(Error, { stackTraceLimit, prepareStackTrace })
  return stack
}

const callers = new AsyncLocalStorage()
/** For calls that reach the guard only on a later tick, when their caller has left the stack. */
const notingCaller = (original, args) => callers.run(stackHere(), original, ...args)

/** `kind` is network, write or program. `target`, for the network, is local or remote. */
function refuse(kind, target = null, stack = stackHere() + (callers.getStore() ?? '')) {
  channel(kind === 'network' ? 'dshlab:refused' : 'dshlab:denied').publish({ kind, target })
  counts[kind] = (counts[kind] ?? 0) + 1
  if (counts[kind] <= MOST_RECORDED) record({ type: 'refusal', kind, target, stack })
}

const systemError = (code, syscall, words) =>
  Object.assign(new Error(`${code}: ${words}`), { code, syscall })

/** Replace a function by `around(original, args, self)`. It keeps its name and promisified form. */
function wrap(owner, name, around) {
  if (typeof owner[name] !== 'function') return
  owner[name] = new Proxy(owner[name], {
    apply: (original, self, args) => around((...given) => original.apply(self, given), args, self),
  })
}

module.exports = { notingCaller, refuse, stackHere, systemError, wrap }
