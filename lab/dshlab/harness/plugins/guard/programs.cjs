// Workers and Node children get the guard too. Other programs and native modules are beyond it:
// only the kernel's wall confines those.
const { AsyncResource } = require('node:async_hooks')
const { ChildProcess } = require('node:child_process')
const { readFileSync, statSync } = require('node:fs')
const path = require('node:path')
const threads = require('node:worker_threads')
const { hasWall, ownNetwork, servers } = require('../orders.cjs')
const { isPrivate } = require('./files.cjs')
const { refuse, stackHere, systemError, wrap } = require('./refusals.cjs')

const { DSHLAB_PRELOAD } = process.env
const REQUIRE = `--require ${JSON.stringify(path.join(__dirname, '..', 'preload.cjs'))}`
const OUTPUT_FOLDERS = ['NODE_COMPILE_CACHE', 'NODE_V8_COVERAGE'] // Node writes there by itself.

function guarded(env) {
  const options = env.NODE_OPTIONS ?? ''
  const NODE_OPTIONS = options.includes(REQUIRE) ? options : `${REQUIRE} ${options}`
  const kept = Object.entries(env).filter(
    ([name, value]) => !OUTPUT_FOLDERS.includes(name) || isPrivate(value),
  )
  return { ...Object.fromEntries(kept), NODE_OPTIONS, DSHLAB_PRELOAD, DSHLAB_STARTED: '1' }
}

function confined(options) {
  const pairs = options.envPairs ?? Object.entries(process.env).map((pair) => pair.join('='))
  const env = Object.fromEntries(pairs.map((pair) => pair.split(/(?<=.)=(.*)/s)))
  const envPairs = Object.entries(guarded(env)).map((pair) => pair.join('='))
  return { ...options, envPairs }
}

/** What the kernel's wall has turned away. The guard stops Node sooner, so it is other programs'. */
function failedConnections() {
  const lines = ownNetwork ? readFileSync('/proc/net/snmp', 'latin1').split('\n') : []
  const counter = (table, name) => {
    const [names, values] = lines.filter((line) => line.startsWith(table)).map((l) => l.split(' '))
    return Number(values?.[names.indexOf(name)] ?? 0)
  }
  const tally = (name) => statSync(path.join(servers, name), { throwIfNoEntry: false })?.size ?? 0
  return {
    remote: tally('remote') + counter('Ip:', 'OutNoRoutes'),
    local: tally('local') + counter('Tcp:', 'AttemptFails'),
  }
}

/** Returns what to call when the program has ended. */
function watchConnections() {
  if (!hasWall && !ownNetwork) return () => {}
  const [before, stack] = [failedConnections(), stackHere()]
  return AsyncResource.bind(() => {
    const after = failedConnections()
    const target = ['remote', 'local'].find((kind) => after[kind] > before[kind])
    if (target) refuse('network', target, stack)
  })
}

const children = new Set()
wrap(ChildProcess.prototype, 'spawn', (original, [options], child) => {
  child.once('exit', watchConnections())
  const result = original(confined(options))
  children.add(child.pid)
  return result
})

// Copied data may name the process of a plugin's real daemon, which the plugin takes for stale.
wrap(process, 'kill', (original, [pid, signal]) => {
  const isOurs = [process.pid, ...children].includes(Math.abs(pid))
  const caller = () => stackHere().match(/^ +at (?!.*(node:|[\\/]guard[\\/])).*/m)?.[0] ?? ''
  if (signal === 0 || isOurs || caller().includes('@deepseek-ai')) return original(pid, signal)
  refuse('program')
  throw systemError('ESRCH', 'kill', 'dshlab lets no signal out')
})

// spawnSync, execSync and execFileSync all end here.
wrap(process.binding('spawn_sync'), 'spawn', (original, [options]) => {
  const ended = watchConnections()
  const result = original(confined(options))
  ended()
  return result
})

threads.Worker = new Proxy(threads.Worker, {
  construct(original, [file, options = {}], subclass) {
    const env =
      options.env === threads.SHARE_ENV ? options.env : guarded(options.env ?? process.env)
    return Reflect.construct(original, [file, { ...options, env }], subclass)
  },
})
