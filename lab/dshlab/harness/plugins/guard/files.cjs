// Writes go only to the private folder, wherever links lead.
// Node's own permission model follows links out, and forbids fsync and symlink even inside: the
// harness cannot boot under it, and plugins that save their files safely would fail.
const fs = require('node:fs')
const path = require('node:path')
const { fileURLToPath } = require('node:url')
const { isWithin, writable } = require('../orders.cjs')
const { notingCaller, refuse, systemError, wrap } = require('./refusals.cjs')

const { existsSync, lstatSync, readlinkSync, statSync } = fs
const realpath = fs.realpathSync.native
const { O_WRONLY, O_RDWR, O_CREAT, O_TRUNC } = fs.constants
const NO_FILE = /^(\/dev\/(null|stdout|stderr)|(\\\\\.\\)?nul)$/i
const MOST_LINKS = 40

/** Where a write would land, even if the file or its folders are yet to be made. */
function destination(file, links = 0) {
  if (existsSync(file)) return realpath(file)
  const itself = entry(file, links)
  try {
    if (!lstatSync(itself, { throwIfNoEntry: false })) return itself // An error is costly.
    const dangling = path.resolve(path.dirname(itself), readlinkSync(itself))
    return links < MOST_LINKS ? destination(dangling, links + 1) : itself
  } catch {
    return itself
  }
}

/** The same, for an operation on a link itself. */
function entry(file, links = 0) {
  const folder = path.dirname(file)
  return folder === file ? file : path.join(destination(folder, links), path.basename(file))
}

function isPrivate(given, locate = destination) {
  const isPath = typeof given === 'string' || Buffer.isBuffer(given) || given?.protocol === 'file:'
  if (!isPath) return true // A descriptor, which was checked when it was opened.
  const file = given.protocol ? fileURLToPath(given) : String(given)
  if (NO_FILE.test(file)) return true
  const found = locate(path.isAbsolute(file) ? file : process.cwd() + path.sep + file)
  return writable.some((folder) => isWithin(folder, found))
}

const opensToWrite = (flags) =>
  typeof flags === 'number'
    ? (flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)) !== 0
    : typeof flags === 'string' && /[wa+]/.test(flags)

const first = (file) => isPrivate(file)
const second = (_, file) => isPrivate(file)
const firstItself = (file) => isPrivate(file, entry)
const ALLOWED = {
  appendFile: first,
  chmod: first,
  chown: first,
  copyFile: second,
  cp: second,
  lchmod: firstItself,
  lchown: firstItself,
  link: (from, to) => isPrivate(from) && isPrivate(to, entry),
  lutimes: firstItself,
  mkdir: (folder) => isPrivate(folder) || statSync(folder, { throwIfNoEntry: false }) !== undefined,
  mkdtemp: (prefix) => isPrivate(typeof prefix === 'string' ? prefix + 'X' : prefix, entry),
  mkdtempDisposable: (prefix) => ALLOWED.mkdtemp(prefix),
  open: (file, flags) => !opensToWrite(flags) || isPrivate(file),
  rename: (from, to) => isPrivate(from, entry) && isPrivate(to, entry),
  rm: firstItself,
  rmdir: firstItself,
  symlink: (_, link) => isPrivate(link, entry),
  truncate: first,
  unlink: firstItself,
  utimes: first,
  writeFile: first,
}

function readOnly(syscall) {
  refuse('write')
  return systemError('EROFS', syscall, 'dshlab allows writes only inside the private home')
}

for (const [name, allowed] of Object.entries(ALLOWED)) {
  const guarded = (fail) => (original, args) =>
    allowed(...args) ? original(...args) : fail(readOnly(name), args.at(-1))
  const raise = (error) => {
    throw error
  }
  wrap(fs, `${name}Sync`, guarded(raise))
  wrap(
    fs,
    name,
    guarded((error, callback) => process.nextTick(callback, error)),
  )
  wrap(
    fs.promises,
    name,
    guarded((error) => Promise.reject(error)),
  )
}

wrap(fs, 'createWriteStream', notingCaller)

// SQLite opens its files by itself. Loading it here must not use up its "experimental" warning.
const { emitWarning } = process
process.emitWarning = () => {}
const sqlite = process.getBuiltinModule?.('node:sqlite')
process.emitWarning = emitWarning
if (sqlite) {
  const isWritable = (file) =>
    isPrivate(typeof file === 'string' ? file.replace(/^file:(\/\/)?/, '') : file)
  sqlite.DatabaseSync = new Proxy(sqlite.DatabaseSync, {
    construct(original, args, subclass) {
      if (!args[1]?.readOnly && !isWritable(args[0])) throw readOnly('open')
      return Reflect.construct(original, args, subclass)
    },
  })
  wrap(sqlite, 'backup', (original, args) =>
    isWritable(args[1]) ? original(...args) : Promise.reject(readOnly('open')),
  )
}

module.exports = { isPrivate, readOnly }
