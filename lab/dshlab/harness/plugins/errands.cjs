// Small jobs that need the harness's own files. They run as `dsh --version` leaves, since an
// executable opens its virtual file system only after the preload.
const fs = require('node:fs')
const { createRequire } = require('node:module')
const path = require('node:path')
const { errand } = require('./orders.cjs')

const LONGEST_PATH = 180 // With the cache's own, it stays within the 260 characters of Windows.

// An executable has no links inside, and its realpath fails there.
const real = (file) => ('pkg' in process ? file : fs.realpathSync(file))

/** The folder of the last package, each found from the one before it. */
function findPackage(...names) {
  let from = real(process.argv[1])
  for (const name of names) {
    const manifests = createRequire(from)
      .resolve.paths(name)
      .map((folder) => path.join(folder, name, 'package.json'))
    const own = path.join(from, '../../package.json') // A checkout is in no node_modules.
    const isOwn = fs.existsSync(own) && JSON.parse(fs.readFileSync(own, 'utf8')).name === name
    const found = isOwn ? own : manifests.find((file) => fs.existsSync(file))
    if (found === undefined) throw new Error(`it has no package ${name}`)
    from = real(found)
  }
  return path.dirname(from)
}

const DSH = '@deepseek-ai/dsh'

// The virtual file system does not support fs.cpSync.
function copy(from, to, way = '') {
  const [source, target] = [path.join(from, way), path.join(to, way)]
  const stat = fs.statSync(source)
  if (stat.isDirectory()) {
    fs.mkdirSync(target, { recursive: true })
    for (const child of fs.readdirSync(source)) copy(from, to, path.join(way, child))
  } else if (way.length <= LONGEST_PATH || !way.endsWith('.md')) {
    fs.writeFileSync(target, fs.readFileSync(source), { mode: stat.mode | 0o600 })
  }
}

const errands = {
  describe() {
    const folder = findPackage(DSH)
    const session = findPackage(DSH, `${DSH}-base`, `${DSH}-session`)
    const code = fs.readFileSync(path.join(session, 'lib/index.js'), 'utf8')
    const format = code.match(/\bSESSION_FORMAT_VERSION = (\d+)/)
    if (!format) throw new Error('it does not state its SESSION_FORMAT_VERSION')
    const { version, dependencies } = JSON.parse(fs.readFileSync(`${folder}/package.json`, 'utf8'))
    const has_sdk = `${DSH}-sdk-app` in dependencies
    return { version, folder, log_format: Number(format[1]), has_sdk, is_packed: 'pkg' in process }
  },

  export: ({ to }) => copy(path.join(findPackage(DSH), '../../..'), to),

  yaml: ({ files, settings }) =>
    files.map((file) => {
      const parse = file === settings ? settingsParser() : rowsParser()
      const text = fs.readFileSync(file, 'utf8')
      try {
        const value = parse(text) ?? null
        JSON.stringify(value) // An anchor may hold itself.
        return { value }
      } catch (error) {
        // Its message quotes the file, which may hold secrets. So may a reason, after a quote.
        const reason = error.reason?.split(/["!:]/)[0].trim() ?? error.code ?? 'a fault'
        const line = error.mark ? error.mark.line + 1 : error.linePos?.[0].line
        return { fault: line ? `${reason} in line ${line}` : reason }
      }
    }),
}

const requireFrom = (...names) => createRequire(path.join(findPackage(...names), 'package.json'))

function rowsParser() {
  const name = '@deepseek-ai/cordis-plugin-include'
  const include = requireFrom(DSH, `${DSH}-app-boot`, name)
  // Builds after 0.2.2-rc.2 have no js-yaml, and offer their parser.
  if (!include('./package.json').dependencies['js-yaml']) return include(name).parseEntryYaml
  const yaml = requireFrom(DSH, `${DSH}-app-boot`)('js-yaml')
  const construct = (code) => ({ __jsExpr: code })
  const resolve = (code) => typeof code === 'string'
  const type = new yaml.Type('tag:yaml.org,2002:js', { kind: 'scalar', resolve, construct })
  return (text) => yaml.load(text, { schema: yaml.JSON_SCHEMA.extend(type) })
}

function settingsParser() {
  const base = requireFrom(DSH, `${DSH}-base`)
  const hasFile = `${DSH}-settings-file` in base('./package.json').dependencies
  const reader = `${DSH}-settings${hasFile ? '-file' : ''}`
  const yaml = requireFrom(DSH, `${DSH}-base`, reader)('yaml')
  return (text) => yaml.parse(text, { logLevel: 'error' })
}

// JSON has no word for infinity, but Python reads such a number as that.
const keepInfinity = (_, value) =>
  value === Infinity || value === -Infinity ? JSON.rawJSON(`${Math.sign(value)}e999`) : value

process.on('exit', () => {
  let answer
  try {
    answer = { result: errands[errand.name](errand.params) ?? null }
  } catch (error) {
    answer = { error: error.message }
  }
  fs.writeFileSync(errand.answer, JSON.stringify(answer, keepInfinity))
})
