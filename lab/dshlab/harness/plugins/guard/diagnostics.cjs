// Node writes heap snapshots, reports and its compile cache without node:fs.
const Module = require('node:module')
const path = require('node:path')
const v8 = require('node:v8')
const { isPrivate, readOnly } = require('./files.cjs')
const { wrap } = require('./refusals.cjs')

function requirePrivate(file) {
  if (!isPrivate(file)) throw readOnly('open')
}

wrap(v8, 'writeHeapSnapshot', (original, args) => {
  requirePrivate(args[0] ?? '.')
  return original(...args)
})

const { report } = process
wrap(report, 'writeReport', (original, args) => {
  const name = typeof args[0] === 'string' ? args[0] : report.filename
  requirePrivate(report.directory ? path.join(report.directory, name) : name)
  return original(...args)
})
// These say where a report goes after a crash or a signal.
for (const name of ['directory', 'filename']) {
  const { get, set } = Object.getOwnPropertyDescriptor(report, name)
  Object.defineProperty(report, name, {
    get,
    set(value) {
      requirePrivate(value)
      set(value)
    },
  })
}

wrap(Module, 'enableCompileCache', (original, args) => {
  const [given] = args
  const folder = typeof given === 'string' ? given : given?.directory
  if (isPrivate(folder ?? process.env.NODE_COMPILE_CACHE)) return original(...args)
  return { status: Module.constants.compileCacheStatus.FAILED, message: readOnly('open').message }
})
