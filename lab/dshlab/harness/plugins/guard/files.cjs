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
  const isPath =
    typeof given === 'string' || given instanceof Uint8Array || given?.protocol === 'file:'
  if (!isPath) return true // A descriptor, which was checked when it was opened.
  const file = given.protocol ? fileURLToPath(given) : String(Buffer.from(given))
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
// Even a file that was opened only to be read can be given another mode, owner or time.
const openedAs = new Map()
const firstOpened = (descriptor) => isPrivate(openedAs.get(descriptor))
const ALLOWED = {
  appendFile: first,
  chmod: first,
  chown: first,
  copyFile: second,
  cp: second,
  fchmod: firstOpened,
  fchown: firstOpened,
  futimes: firstOpened,
  lchmod: firstItself,
  lchown: firstItself,
  link: (from, to) => isPrivate(from) && isPrivate(to, entry),
  lutimes: firstItself,
  mkdir: (folder) => isPrivate(folder) || statSync(folder, { throwIfNoEntry: false }) !== undefined,
  mkdtemp: (prefix) => isPrivate(typeof prefix === 'string' ? prefix + 'X' : prefix, entry),
  mkdtempDisposable: (prefix) => ALLOWED.mkdtemp(prefix),
  open: (file, flags) => !opensToWrite(flags) || isPrivate(file),
  readFile: (file, options) => ALLOWED.open(file, options?.flag),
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

function opened(descriptor, file) {
  openedAs.set(descriptor, file)
  return descriptor
}
wrap(fs, 'openSync', (original, args) => opened(original(...args), args[0]))
wrap(fs, 'open', (original, args) => {
  const callback = args.at(-1)
  if (typeof callback !== 'function') return original(...args)
  const noting = (error, fd) => (error ? callback(error) : callback(null, opened(fd, args[0])))
  return original(...args.slice(0, -1), noting)
})
wrap(fs.promises, 'open', async (original, args) => {
  const handle = await original(...args)
  opened(handle.fd, args[0])
  for (const name of ['chmod', 'chown', 'utimes'])
    wrap(handle, name, (change, given) =>
      firstOpened(handle.fd) ? change(...given) : Promise.reject(readOnly(name)),
    )
  return handle
})

// A folder that is there already may hold links that lead out.
function copyChecked(original, [from, to, ...rest]) {
  if (!existsSync(to)) return original(from, to, ...rest)
  const options = typeof rest[0] === 'function' ? {} : rest.shift()
  const filter = (source, target) => {
    const isWanted = options?.filter ? options.filter(source, target) : true
    const isLink = !options?.dereference && lstatSync(source).isSymbolicLink()
    if (isWanted && !isPrivate(target, isLink ? entry : destination)) throw readOnly('cp')
    return isWanted
  }
  return original(from, to, { ...options, filter }, ...rest)
}
wrap(fs, 'cpSync', copyChecked)
wrap(fs, 'cp', copyChecked)
wrap(fs.promises, 'cp', copyChecked)

module.exports = { isPrivate, readOnly }
