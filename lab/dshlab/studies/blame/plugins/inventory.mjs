// Which plugins are loaded, and which stock methods they have replaced.
export const ORIGINAL = Symbol.for('cordis.original')

export function services(ctx) {
  const { store } = ctx.reflect
  return Reflect.ownKeys(store)
    .map((key) => ({ ...store[key], value: store[key].value?.[ORIGINAL] ?? store[key].value }))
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

export function pluginFibers(ctx) {
  return [...ctx.registry.values()].flatMap((runtime) => [...runtime.fibers]).filter(isPlugin)
}

/** A row of the configuration, as opposed to something that a plugin started inside itself. */
export function isPlugin(fiber) {
  return fiber.entry && fiber.runtime && fiber.parent.fiber.entry !== fiber.entry
}

export function describePlugin({ entry, runtime }, locator) {
  const { id: row, name: module } = entry.options
  return {
    id: entry.id,
    row,
    module,
    name: runtime.name || null,
    url: locator?.locate(runtime.callback).url,
  }
}

/** Methods of stock objects whose code lies outside the harness. */
export function replacedMethods(objects, locator, isStock) {
  const found = []
  for (const { name: service, value } of objects) {
    for (const [owner, method, fn] of methods(value)) {
      const { url } = locator.locate(fn.wrapped ?? fn)
      if (isStock(url)) continue
      const overrides = method in (Object.getPrototypeOf(owner) ?? {})
      const kind = owner.constructor
      if (overrides || (kind && kind !== Object && isStock(locator.locate(kind).url))) {
        found.push({ service, method, url })
      }
    }
  }
  return found
}
