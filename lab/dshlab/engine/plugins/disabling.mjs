// Leaves out the rows that a rerun is to be without.
import { describeRow, foreignKey } from '../../recorder/plugins/inventory.mjs'

const PENDING = 0 // The state of a fiber that lacks a service.

/** `without` has the keys of the rows. */
export function disableRows({ Entry, EntryTree }, without, journal) {
  const unnamed = new Map()

  // A row without an id would get a new random one in each process.
  const { ensureId, await: awaitRows } = EntryTree.prototype
  const { init } = Entry.prototype
  if (!(ensureId && awaitRows && init)) throw new Error('no such loader')
  EntryTree.prototype.ensureId = function (row) {
    if (!row.id) {
      const name = String(row.name).split(/[\\/:]/).pop()
      unnamed.set(name, (unnamed.get(name) ?? 0) + 1)
      row.id = `dshlab-unnamed-${unnamed.get(name)}-${name}`
    }
    return ensureId.call(this, row)
  }

  Entry.prototype.init = function () {
    if (without.includes(this.id)) return Promise.resolve(void (this.options.disabled = true))
    return init.call(this)
  }

  // Rows that need a disabled one would stop the harness, so they are disabled with it.
  if (without.length > 0)
    EntryTree.prototype.await = async function () {
      await awaitRows.call(this)
      if (this.name !== 'loader') return
      const rows = [...this.entries()]
      const stockIsGone = rows.some((row) => without.includes(row.id) && !foreignKey(row))
      for (const row of rows) {
        const mayGo = foreignKey(row) || (stockIsGone && describeRow(row).origin === 'stock')
        if (!mayGo || row.disabled || row.fiber?.state !== PENDING) continue
        row.options.disabled = true
        journal.write('stranded', { id: row.id })
      }
    }
}
