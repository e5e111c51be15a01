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
  const first = process.argv[2]
  const patch = join(__dirname, '../patch.json')
  if (require('node:worker_threads').isMainThread && isDsh()) {
    process[Symbol.for('dshlab.wanted')] = join(__dirname, sep) // And not a pasted row's.
    // The programs that DSH starts get the user's own options, with what a wrapper added to them.
    const ours = `--require ${JSON.stringify(__filename)}`
    const own = process.env.NODE_OPTIONS.replace(ours, '').trim()
    if (own) process.env.NODE_OPTIONS = own
    else delete process.env.NODE_OPTIONS
    const boots = first && first !== 'plugin' && !process.argv.some((word) => /^--dump-/.test(word))
    // DSH does not start without a patch that it was given.
    if (boots && !process.argv.includes(patch) && JSON.parse(readFileSync(patch, 'utf8')))
      process.argv.splice(first.startsWith('-') ? 2 : 3, 0, '--patch', patch)
  }
} catch {}
