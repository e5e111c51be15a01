// Follows which listener holds the wait at each moment, and when service calls begin and end.
//
// A site is a listener or a call, together with the site under which it runs. A span is one run of a
// listener. The holder is the span that is executing, or else the latest that is being waited for.
import { AsyncLocalStorage } from 'node:async_hooks'
import { nowMs } from './clock.mjs'

export const BOOT = 0 // Waits are numbered in order.
// Time that is nobody's fault. These are the first sites.
export const THEIRS = ['model', 'tool', 'user']

export class Tracer {
  wait = BOOT
  // Follows a plugin's work through its promises and timers: `{owner, wait, site}`, where it began.
  context = new AsyncLocalStorage()
  onTheirs = () => {}
  #journal
  #isLive
  #theirs = {} // By label: a span, and how many are under way.
  #root = { site: { id: -1, children: new Map() } }
  #siteCount = 0
  #executing = null
  #awaited = []
  #heldSite = null
  #lastError

  constructor(journal, isLive) {
    this.#journal = journal
    this.#isLive = isLive
    for (const label of THEIRS) {
      const site = this.#site(this.#root.site, label, () => ({ label }))
      this.#theirs[label] = { site, open: 0 }
    }
  }

  /** Nothing left over from an earlier wait holds this one. */
  start(wait) {
    this.wait = wait
    this.#awaited = []
    this.#execute(null)
  }

  get holder() {
    const { model, tool, user } = this.#theirs
    if (this.#executing) return this.#executing
    if (user.open) return user
    return this.#awaited.findLast(isWaitedFor) ?? (tool.open ? tool : model.open ? model : this.#root)
  }

  /** Where turns overlap, what is being waited for may be of another turn. */
  get #parent() {
    const span = this.#isLive ? this.#executing : this.holder
    return span && !('open' in span) ? span : this.#root
  }

  /** The plugin whose code is running, or has set off what is running. */
  get owner() {
    return this.context.getStore()?.owner ?? this.#executing?.owner
  }

  /** Even if stock imports are still keeping the boot waiting too. */
  isLoading(owner) {
    return this.wait === BOOT && this.#awaited.some((span) => span.owner === owner)
  }

  /**
   * A stand-in for `callback` that holds the wait while it runs and, if `awaited`, until its promise
   * settles. With `waterfall`, the last argument is `next`, and it lets go for as long as that takes.
   * `owner` is its plugin, unless that is stock. A `detached` one runs under no other site.
   * What it starts for later is not followed if `isForAChunk`: that would cost more than all the rest.
   */
  holding(callback, key, describe, { awaited, waterfall, owner, detached, isDormant, isForAChunk }) {
    const tracer = this
    const parent = detached ? this.#root : this.#parent
    const site = this.#site(parent.site, key, describe)
    return function held(...args) {
      const span = { site, parent, owner, insideNext: 0, done: false, isDormant }
      if (waterfall) args.push(tracer.#lettingGo(span, args.pop()))
      const result = tracer.#hold(span, awaited, () => callback.apply(this, args), isForAChunk)
      // A stream does its work as it is read.
      let reads = 0
      if (waterfall && owner)
        aroundEachRead(result, (read) => tracer.#hold(span, awaited, read, reads++ > 0))
      return result
    }
  }

  #hold(span, awaited, run, isForAChunk) {
    const caller = this.#executing
    span.done = false
    this.#awaited.push(span)
    this.#execute(span)
    let result
    try {
      return (result = isForAChunk && this.#isLive ? run() : this.#as(span, run))
    } catch (error) {
      if (awaited) this.#failed(span, error)
      throw error
    } finally {
      this.#executing = caller
      if (awaited && result instanceof Promise) {
        this.update()
        const finish = () => this.#finish(span)
        result.then(finish, (error) => (this.#failed(span, error), finish()))
      } else this.#finish(span)
    }
  }

  /** From now on the model, a tool or the user has the turn. Call what it returns at the end. */
  theirs(label) {
    const span = this.#theirs[label]
    const change = (by) => {
      span.open += by
      if (span.open === (by > 0 ? 1 : 0))
        this.#journal.writeIfThereIsRoom('theirs', { label, open: by > 0, at_ms: nowMs() })
      this.update()
    }
    let isOver = false
    change(1)
    this.onTheirs(label)
    return () => isOver || ((isOver = true), change(-1))
  }

  /** A stand-in for what a waterfall ends in: a tool's promise, or the model's stream. */
  asTheirs(label, work) {
    return (...args) => {
      let end = label === 'tool' ? this.theirs(label) : undefined
      let result
      try {
        return (result = work(...args))
      } finally {
        if (end) whenSettled(result, end)
        const onRead = (read) => read?.done && end()
        aroundEachRead(result, (read) => {
          end ??= this.theirs(label)
          const reading = read()
          whenSettled(reading, onRead, end)
          return reading
        })
        for (const method of ['return', 'throw'])
          aroundEachRead(result, (close) => (end?.(), close()), method)
      }
    }
  }

  /**
   * Run a service call, noting when it begins and when its result settles. To watch a promise is to
   * handle its rejection, so the caller gets one that is still unhandled. That is right only if
   * `isUnshared`: the service may have handled a promise that it keeps.
   */
  call(label, entry, run, isUnshared) {
    const begun = this.beginCall(label, entry)
    const end = () => this.#journal.endCall(begun)
    let result
    try {
      result = run()
    } finally {
      whenSettled(result, end)
    }
    return isUnshared && result instanceof Promise ? result.then() : result
  }

  /** A plugin's call after an `await` is still a part of the listener or route that began it. */
  beginCall(label, entry, isRequest) {
    const began = this.#executing ? undefined : this.context.getStore()
    const parent = began && began.owner === entry ? began.site : this.#parent.site
    const site = this.#site(parent, `${label} ${entry}`, () => ({ label, entry }))
    return this.#journal.beginCall(site.id, isRequest)
  }

  #as({ owner, site }, run) {
    if (!owner && !this.context.getStore()) return run()
    return this.context.run(owner && { owner, wait: this.wait, site }, run)
  }

  #lettingGo(span, next) {
    const tracer = this
    // The analysis knows this frame by name: what runs above it is not the caller's own work.
    function nextListener(run) {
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
        return (result = tracer.#as({}, run))
      } finally {
        if (result instanceof Promise) result.then(comeBack, comeBack)
        else span.insideNext--
        tracer.#execute(caller ?? span)
      }
    }
    return (...args) => {
      const result = nextListener(() => next(...args))
      if (span.owner) aroundEachRead(result, nextListener)
      return result
    }
  }

  #site(parent, key, describe) {
    let site = parent.children.get(key)
    if (site === undefined) {
      parent.children.set(key, (site = { id: this.#siteCount++, children: new Map() }))
      this.#journal.write('site', { id: site.id, parent: parent.id, ...describe() })
    }
    return site
  }

  #execute(span) {
    this.#executing = span
    this.update()
  }

  /** An error passes back through the whole waterfall. The first to show it threw it. */
  #failed(span, error) {
    if (!this.#lastError || error !== this.#lastError.deref()) this.#journal.threw(span.site.id)
    // An error's stack may hold a whole session.
    this.#lastError = Object(error) === error ? new WeakRef(error) : { deref: () => error }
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

/** Other things with a `then` are left alone, since a call of that may start their work. */
export function whenSettled(result, onValue, onError = onValue) {
  if (result instanceof Promise) result.then(onValue, onError)
  else onValue(result)
}

/** The stream stays the same object, so that nobody can tell. Anything else is left as it is. */
function aroundEachRead(stream, around, method = 'next') {
  const read = stream?.[Symbol.asyncIterator] && stream[method]
  if (typeof read !== 'function') return
  const value = (...args) => around(() => read.apply(stream, args))
  Reflect.defineProperty(stream, method, { value, writable: true, configurable: true })
}

/** Work that a listener started and left behind holds nothing up. */
function isWaitedFor(span) {
  for (; span; span = span.parent)
    if (span.done || span.insideNext > 0 || span.isDormant?.()) return false
  return true
}
