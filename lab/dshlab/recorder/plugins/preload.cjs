// `dshlab record -- COMMAND` has each Node process load this first. The one that is DSH gets the
// patch with the recorder's row. Others, such as npx, only pass the option on.
const { readFileSync, realpathSync } = require('node:fs')
const { basename, dirname, join, sep } = require('node:path')

function isDsh() {
  const script = realpathSync(process.argv[1])
  if (script === realpathSync(process.execPath)) return true // A packaged executable.
  if (basename(script) === 'runtime-bootstrap.mjs') return true // The code of one, unpacked.
  const manifest = readFileSync(join(dirname(script), '../package.json'), 'utf8')
  return JSON.parse(manifest).name === '@deepseek-ai/dsh'
}

try {
  const [first, ...rest] = process.argv.slice(2)
  const patch = join(__dirname, '../patch.json')
  if (require('node:worker_threads').isMainThread && isDsh()) {
    process[Symbol.for('dshlab.wanted')] = join(__dirname, sep) // And not a pasted row's.
    // The programs that DSH starts get the user's own options.
    const own = process.env.DSHLAB_NODE_OPTIONS
    if (own) process.env.NODE_OPTIONS = own
    else delete process.env.NODE_OPTIONS
    delete process.env.DSHLAB_NODE_OPTIONS
    if (first && first !== 'plugin' && ![first, ...rest].includes(patch))
      process.argv.splice(first.startsWith('-') ? 2 : 3, 0, '--patch', patch)
  }
} catch {}
