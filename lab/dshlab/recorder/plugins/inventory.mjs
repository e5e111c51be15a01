// Which plugins are loaded, and which stock methods they have replaced.
import { readFileSync, realpathSync } from 'node:fs'
import { findPackageJSON } from 'node:module'
import { dirname, isAbsolute } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { bare } from './interfaces.mjs'
import { locate } from './locator.mjs'

const LAB_PLUGINS = fileURLToPath(new URL('../../harness/plugins/', import.meta.url))
const described = new WeakMap()
const manifests = new Map()

export function services(ctx) {
  const { store } = ctx.reflect
  return Reflect.ownKeys(store)
    .map((key) => ({ ...store[key], value: bare(store[key].value) }))
    .filter(({ value }) => Object(value) === value)
}

/** Every [object, name, function] along a value's prototype chain. */
export function* methods(value) {
  for (let owner = value; owner && owner !== Object.prototype && owner !== Function.prototype;) {
    for (const [name, { value: fn }] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
      if (typeof fn === 'function' && name !== 'constructor') yield [owner, name, fn]
    }
    owner = Object.getPrototypeOf(owner)
  }
}

/** A row of the configuration. It is known before its module is imported, which may never end. */
export function describeRow(entry) {
  if (!described.has(entry)) {
    const { id: row, name: module } = entry.options
    const { baseUrl } = entry.parent.tree.ctx
    const source = sourceOf(module, baseUrl)
    const part_of = source.origin === 'foreign' ? whatBrings(module, baseUrl) : undefined
    described.set(entry, { id: entry.id, row, module, part_of, ...source })
  }
  return described.get(entry)
}

/** The row's key, unless it is stock code or the lab's. */
export const foreignKey = (entry) =>
  entry && describeRow(entry).origin === 'foreign' ? entry.id : undefined

function sourceOf(module, baseUrl) {
  // As paths, since Python and Node spell signs such as `(` differently in a URL.
  if (module.startsWith('file:///') && fileURLToPath(module).startsWith(LAB_PLUGINS))
    return { origin: 'lab' }
  if (module.startsWith('cordis:')) return { origin: 'stock' }
  const name = module.split('/', 2).join('/')
  const isInstalled = () => manifest(new URL('package.json', baseUrl)).dependencies?.[name]
  if (module.startsWith('@deepseek-ai/') && !isInstalled()) return { origin: 'stock' }
  try {
    if (isAbsolute(module)) return { origin: 'foreign', url: realUrl(module) }
    if (/^(file:|\.)/.test(module))
      return { origin: 'foreign', url: realUrl(fileURLToPath(new URL(module, baseUrl))) }
    const file = findPackageJSON(module, baseUrl)
    const { version, dependencies = {} } = manifest(file)
    const url = realUrl(dirname(file)) + '/'
    return { origin: 'foreign', url, version, libraries: Object.keys(dependencies) }
  } catch {
    return { origin: 'foreign' } // The harness is about to say that it cannot find it.
  }
}

/** The agent preset or the installed package that the user knows this module as a part of. */
function whatBrings(module, baseUrl) {
  const preset = /\/\.agent-presets\/([^/]+)\//.exec(baseUrl)
  if (preset) return `the agent preset ${decodeURIComponent(preset[1])}`
  const needs = (folder) => manifest(new URL(`${folder}package.json`, baseUrl)).dependencies ?? {}
  if (!URL.canParse(baseUrl) || module in needs('')) return undefined
  return Object.keys(needs('')).find((name) => module in needs(`node_modules/${name}/`))
}

const realUrl = (path) => pathToFileURL(realpathSync(path)).href

function manifest(file) {
  try {
    if (!manifests.has(`${file}`)) manifests.set(`${file}`, JSON.parse(readFileSync(file, 'utf8')))
  } catch {
    manifests.set(`${file}`, {})
  }
  return manifests.get(`${file}`)
}

/** Methods that an object's class has, but whose code is not in that class. And `fetch`. */
export function* replacedMethods(objects) {
  yield { service: 'globalThis', method: 'fetch', script: locate(globalThis.fetch)?.script }
  const source = (fn) => Function.prototype.toString.call(fn)
  for (const { name: service, value } of objects) {
    for (const [owner, method, found] of methods(value)) {
      const fn = found.wrapped ?? found
      const kind = owner.constructor
      if (typeof kind !== 'function' || kind === Object || source(kind).includes(source(fn)))
        continue
      yield { service, method, script: locate(fn)?.script }
    }
  }
}
