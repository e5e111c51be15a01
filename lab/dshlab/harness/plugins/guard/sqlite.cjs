// SQLite opens its files by itself, and SQL can name more of them.
const { hasWall } = require('../orders.cjs')
const { isPrivate, readOnly } = require('./files.cjs')
const { refuse, wrap } = require('./refusals.cjs')

// Loading it here must not use up its "experimental" warning.
const { emitWarning } = process
process.emitWarning = () => {}
const sqlite = process.getBuiltinModule?.('node:sqlite')
process.emitWarning = emitWarning

const NAMES_A_FILE = /(^|;|\*\/)\s*attach\b|\bvacuum\b[^;]*\binto\b/im

function isWritable(given) {
  const name = given instanceof Uint8Array ? String(Buffer.from(given)) : given
  const uri = typeof name === 'string' && /^file:(?:\/\/[^/]*)?([^?#]*)/.exec(name)
  return isPrivate(uri ? decodeURIComponent(uri[1]).replace(/^\/(?=\w:)/, '') : name)
}

function guardStatements({ prototype }, { SQLITE_ATTACH, SQLITE_DENY, SQLITE_OK } = {}) {
  const { setAuthorizer } = prototype
  const theirs = new WeakMap()

  // Only from the first statement that needs it, since an authorizer slows every other one.
  function watch(database) {
    setAuthorizer.call(database, (action, file, ...rest) => {
      // SQLite does not tell a name that is computed. VACUUM INTO attaches its file too.
      if (action !== SQLITE_ATTACH || (file === null ? hasWall : isWritable(file)))
        return theirs.get(database)?.(action, file, ...rest) ?? SQLITE_OK
      refuse('write')
      return SQLITE_DENY
    })
  }

  wrap(prototype, 'setAuthorizer', (original, [authorizer], database) => {
    original(authorizer)
    theirs.set(database, authorizer)
    watch(database)
  })
  for (const name of ['exec', 'prepare', 'createTagStore'])
    wrap(prototype, name, (original, args, database) => {
      if (name === 'createTagStore' || NAMES_A_FILE.test(args[0])) {
        if (setAuthorizer) watch(database)
        else if (!hasWall) throw readOnly('open') // Before Node 24.10.
      }
      return original(...args)
    })
}

if (sqlite) {
  guardStatements(sqlite.DatabaseSync, sqlite.constants)
  sqlite.DatabaseSync = new Proxy(sqlite.DatabaseSync, {
    construct(original, args, subclass) {
      if (!args[1]?.readOnly && !isWritable(args[0])) throw readOnly('open')
      return Reflect.construct(original, args, subclass)
    },
  })
  sqlite.DatabaseSync.prototype.constructor = sqlite.DatabaseSync
  wrap(sqlite, 'backup', (original, args) =>
    isWritable(args[1]) ? original(...args) : Promise.reject(readOnly('open')),
  )
}
