// Follows which listener holds the wait at each moment, and when service calls begin and end.
//
// A site is a listener or a call, together with the site under which it runs. A span is one run of a
// listener. The holder is the span that is executing, or else the latest that is being waited for.
import { AsyncLocalStorage } from 'node:async_hooks'

export const BOOT = 0 // Waits are numbered in order.

export class Tracer {
  wait = BOOT
  // Follows a plugin's work through its promises and timers: `{owner, wait}`, where it began.
  context = new AsyncLocalStorage()
  #journal
  #root = { site: { id: -1, children: new Map() } }
  #siteCount = 0
  #executing = null
  #awaited = []
  #heldSite = null
  #lastError = Symbol('none yet')

  constructor(journal) {
    this.#journal = journal
  }

  /** Nothing left over from an earlier wait holds this one. */
  start(wait) {
    this.wait = wait
    this.#awaited = []
    this.#execute(null)
  }

  get holder() {
    return this.#executing ?? this.#awaited.findLast(isWaitedFor) ?? this.#root
  }

  isWaitingFor(owner) {
    return this.#awaited.some((span) => span.owner === owner && isWaitedFor(span))
  }

  /** Even if stock imports are still keeping the boot waiting too. */
  isLoading(owner) {
    return this.wait === BOOT && this.#awaited.some((span) => span.owner === owner)
  }

  /**
   * A stand-in for `callback` that holds the wait while it runs and, if `awaited`, until its promise
   * settles. With `waterfall`, the last argument is `next`, and it lets go for as long as that takes.
   * `owner` is its plugin, unless that is stock. A `detached` one runs under no other site.
   */
  holding(callback, key, describe, { awaited, waterfall, owner, detached, isDormant }) {
    const tracer = this
    const parent = detached ? this.#root : this.holder
    const site = this.#site(parent.site, key, describe)
    return function held(...args) {
      const span = { site, parent, owner, insideNext: 0, done: false, isDormant }
      if (waterfall) args.push(tracer.#lettingGo(span, args.pop()))
      const caller = tracer.#executing
      tracer.#awaited.push(span)
      tracer.#execute(span)
      let result
      try {
        result = tracer.#as(owner, () => callback.apply(this, args))
        return awaited && typeof result?.then === 'function'
          ? (result = Promise.resolve(result))
          : result
      } catch (error) {
        if (awaited) tracer.#failed(span, error)
        throw error
      } finally {
        tracer.#executing = caller
        if (awaited && result instanceof Promise) {
          tracer.update()
          const finish = () => tracer.#finish(span)
          result.then(finish, (error) => (tracer.#failed(span, error), finish()))
        } else tracer.#finish(span)
      }
    }
  }

  /** Run a service call, noting when it begins and when its result settles. */
  call(key, describe, run) {
    const begun = this.#journal.beginCall(this.#site(this.holder.site, key, describe).id)
    const end = () => this.#journal.endCall(begun)
    let result
    try {
      return (result = run())
    } finally {
      if (result instanceof Promise) result.then(end, end)
      else end()
    }
  }

  #as(owner, run) {
    if (!owner && !this.context.getStore()) return run()
    return this.context.run(owner && { owner, wait: this.wait }, run)
  }

  #lettingGo(span, next) {
    const tracer = this
    // The analysis knows this frame by name: what runs above it is not the caller's own work.
    return function nextListener(...args) {
      const caller = tracer.#executing
      // A listener that calls next() after an await runs on until its next one, which a microtask marks.
      if (caller === null) queueMicrotask(() => tracer.#execute(null))
      const comeBack = () => {
        span.insideNext--
        tracer.update()
      }
      span.insideNext++
      tracer.#execute(span.parent)
      let result
      try {
        return (result = tracer.#as(undefined, () => next(...args)))
      } finally {
        if (result instanceof Promise) result.then(comeBack, comeBack)
        else span.insideNext--
        tracer.#execute(caller ?? span)
      }
    }
  }

  #site(parent, key, describe) {
    let site = parent.children.get(key)
    if (site === undefined) {
      parent.children.set(key, (site = { id: this.#siteCount++, children: new Map() }))
      this.#journal.write('site', { parent: parent.id, ...describe() })
    }
    return site
  }

  #execute(span) {
    this.#executing = span
    this.update()
  }

  /** An error passes back through the whole waterfall. The first to show it threw it. */
  #failed(span, error) {
    if (error !== this.#lastError) this.#journal.threw(span.site.id)
    this.#lastError = error
  }

  #finish(span) {
    span.done = true
    const index = this.#awaited.lastIndexOf(span)
    if (index >= 0) this.#awaited.splice(index, 1)
    this.update()
  }

  update() {
    const { site } = this.holder
    if (site !== this.#heldSite) this.#journal.hold((this.#heldSite = site).id)
  }
}

/** Work that a listener started and left behind holds nothing up. */
function isWaitedFor(span) {
  for (; span; span = span.parent)
    if (span.done || span.insideNext > 0 || span.isDormant?.()) return false
  return true
}
