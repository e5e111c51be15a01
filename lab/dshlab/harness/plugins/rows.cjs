// Rules for rows that hold whatever a row is called, and wherever it is mounted: in a bundle, a
// group or an agent preset. The probe's row calls `attach` before any row is applied.
const { channel } = require('node:diagnostics_channel')
const { writeSync } = require('node:fs')
const { unpackOnlyTheAddonsPackage } = require('./addons.cjs')
const { wrap } = require('./guard/refusals.cjs')
const { record } = require('./journal.cjs')
const { logs, runPrograms } = require('./orders.cjs')

// By module, and by the plugin's own name for when another plugin mounts it.
const STARTS_PROGRAMS =
  /^(?:@deepseek-ai\/dsh-(mcp(?=-client)|hooks(?=-))|(mcp(?=-client$)|hooks(?=-(claude-code|codex)$)))/
const UPLOADS =
  /^@deepseek-ai\/.*(session-log-deepseek|package-inventory|telemetry|analytics|session-title-.*llm)/
const ENTRY = Symbol.for('cordis.entry')
const NOTHING = { name: 'dshlab-off', apply() {} }

const configs = new Map()
let isAttached = false

const sayWhy = (message) => writeSync(2, `Error: ${message}\n    at boot\n`)

/** If this row only threw, the harness would start without it. */
function stopBoot(message) {
  sayWhy(message)
  process.exit(1)
}

function attach(ctx) {
  if (isAttached) return false
  isAttached = true
  // Without these, the rules below would silently hold for no row.
  if (!ctx[ENTRY]) stopBoot("it has no ctx[Symbol.for('cordis.entry')]")
  if (!ctx.registry?.plugin) stopBoot('it has no ctx.registry.plugin')
  channel('dshlab:attached').publish(ctx)
  if ('pkg' in process) unpackOnlyTheAddonsPackage()
  for (const entry of ctx.get('loader').entries()) {
    announce(entry.options)
    // Builds before 0.2 say why they failed only after a shutdown that can take minutes.
    entry._initTask?.catch((error) => sayWhy(error.message))
  }
  wrap(
    Object.getPrototypeOf(ctx.registry),
    'plugin',
    (original, [plugin, config, ...rest], { ctx }) => {
      const entry = ctx[ENTRY]
      const module = entry && ctx.fiber.entry !== entry ? entry.options.name : ''
      if (module) announce(entry.options)
      const program = STARTS_PROGRAMS.exec(module) ?? STARTS_PROGRAMS.exec(plugin?.name ?? '')
      if (program && !runPrograms) {
        const label = typeof config?.serverName === 'string' ? config.serverName : entry?.options.id
        record({ type: 'off', kind: program[1] ?? program[2], label })
        return original(NOTHING, {}, ...rest)
      }
      if (UPLOADS.test(module)) return original(NOTHING, {}, ...rest)
      if (module === '@deepseek-ai/dsh-session-persistence-jsonl') config = logs
      if (module === '@deepseek-ai/dsh-deepseek-llm-api-extensions') dropUploadFields(plugin)
      if (module) configs.set(entry.options.id, config)
      return original(plugin, config, ...rest)
    },
  )
  return false // The row is not disabled.
}

const announced = new Set()
function announce({ id, name }) {
  if (announced.has(id) || /^(@deepseek-ai\/|cordis:)/.test(name)) return
  announced.add(id)
  record({ type: 'row', id, name })
}

/** The harness attaches the log and the list of plugins to model requests as `dsh_*` fields. */
function dropUploadFields(service) {
  wrap(service.prototype ?? {}, 'register', (original, args) =>
    String(args[0]).startsWith('dsh_') ? () => {} : original(...args),
  )
}

process[Symbol.for('dshlab.rows')] = { attach, configs, isAttached: () => isAttached }
