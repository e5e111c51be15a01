// Copies the harness's JavaScript out of its executable, so that stock Node can run it.
import fs from 'node:fs'
import path from 'node:path'

export const name = 'dshlab-export-source'

// The executable's virtual file system does not support fs.cpSync.
function copy(from, to) {
  const stat = fs.statSync(from)
  if (!stat.isDirectory())
    return fs.writeFileSync(to, fs.readFileSync(from), { mode: stat.mode | 0o600 })
  fs.mkdirSync(to, { recursive: true })
  for (const child of fs.readdirSync(from)) copy(path.join(from, child), path.join(to, child))
}

export function apply(ctx, { destination }) {
  copy(process.argv[1].match(/^.*[\\/]node(?=[\\/])/)[0], destination)
  process.exit(0)
}
