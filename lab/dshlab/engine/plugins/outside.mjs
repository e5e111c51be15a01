// What plugins want that the copy lacks: the network, the workspace, programs and a real model.
import childProcess from 'node:child_process'
import { subscribe } from 'node:diagnostics_channel'
import fs from 'node:fs'
import { homedir } from 'node:os'
import { join, relative, resolve, sep } from 'node:path'
import { fileURLToPath } from 'node:url'
import { nowMs } from '../../recorder/plugins/clock.mjs'
import { bare } from '../../recorder/plugins/interfaces.mjs'
import { wrap } from '../../recorder/plugins/listeners.mjs'
import { locate } from '../../recorder/plugins/locator.mjs'
import { BOOT } from '../../recorder/plugins/tracer.mjs'

const LISTING = ['readdir', 'opendir', 'glob', 'watch']
const READING = ['readFile', 'stat', 'lstat', 'access', 'exists', 'open', 'createReadStream']
const MOST_HOME_LOOKS = 1000

/** Call `before(...args)` ahead of a function, which keeps its properties. */
export function precede(object, name, before) {
  if (typeof object[name] !== 'function') return
  object[name] = new Proxy(object[name], {
    apply: (target, self, args) => (before(...args), Reflect.apply(target, self, args)),
  })
}

/** The same for each of the three forms of a function of `fs`. */
function precedeFs(name, before, beforeSync = before) {
  precede(fs, name, before)
  precede(fs, `${name}Sync`, beforeSync)
  precede(fs.promises, name, before)
}

/** The mock stands in for the session's provider. If a plugin supplies that, its code never runs. */
export function noteProvider(ctx, provider, journal) {
  const stream = ctx.get('llm').adapters.get(provider)?.adapter.stream
  if (typeof stream === 'function') journal.looked('provider', locate(stream))
}

export function watchModel(ctx, tracer, journal) {
  wrap(bare(ctx.get('llm')), 'stream', (run) => {
    const owner = tracer.context.getStore()?.owner
    if (owner) journal.looked('model', { owner })
    return run()
  })
}

export function watchOutside(tracer, journal, onWork) {
  const workspace = process.cwd()
  const home = homedir()
  const dshInHome = join(home, '.dsh', sep)
  const noted = new Set()
  let homeLooks = 0
  const isInWorkspace = (path) => (resolve(path) + sep).startsWith(workspace + sep)

  /** Code that the harness calls directly, such as a prompt section, is known only by its stack. */
  function note(kind, details) {
    const owner = tracer.context.getStore()?.owner
    const urls = owner ? [] : (new Error().stack.match(/file:\/\/\S+?(?=:\d+:\d+)/g) ?? [])
    const identity = JSON.stringify([kind, details, owner, urls, tracer.wait])
    if (noted.has(identity) && kind !== 'refused') return
    noted.add(identity)
    journal.write(kind, { ...details, owner, urls, at_ms: nowMs() })
  }

  /** The stack of an asynchronous call may name a plugin that is only awaiting `next()`. */
  function looked(path, trustsStack = false) {
    if (!trustsStack && !tracer.context.getStore()) return
    onWork()
    if (path instanceof URL && path.protocol === 'file:') path = fileURLToPath(path)
    if (typeof path !== 'string') return
    touched(path)
    if (path.startsWith(home + sep) && !path.startsWith(dshInHome) && homeLooks++ < MOST_HOME_LOOKS)
      note('looked', { how: 'home', way: relative(home, path) })
    if (isInWorkspace(path)) note('looked', { how: 'read' })
  }

  /** A plugin that brings an agent preset may write it again at each start. */
  function touched(path) {
    if (tracer.wait === BOOT && tracer.context.getStore() && `${path}`.includes('.agent-presets'))
      note('looked', { how: 'presets' })
  }

  function ran(command, cwd) {
    const isThere = typeof cwd !== 'string' || isInWorkspace(cwd)
    note('looked', { how: isThere || String(command).includes(workspace) ? 'ran' : 'started' })
  }

  for (const name of [...LISTING, ...READING])
    precedeFs(
      name,
      (path) => looked(path),
      (path) => looked(path, LISTING.includes(name)),
    )
  precedeFs('writeFile', touched)
  for (const name of ['copyFile', 'cp']) precedeFs(name, (_, target) => touched(target))
  precede(childProcess.ChildProcess.prototype, 'spawn', ({ args, cwd }) => ran(args, cwd))
  for (const name of ['spawnSync', 'execSync', 'execFileSync'])
    precede(childProcess, name, (...args) => ran(args, args.find((arg) => arg?.cwd)?.cwd))
  subscribe('dshlab:refused', ({ target }) => note('refused', { target }))
  subscribe('dshlab:denied', ({ kind }) =>
    note('denied', { how: kind === 'program' ? 'denied' : 'unwritten' }),
  )
}
