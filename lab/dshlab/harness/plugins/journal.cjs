// Lines for harness/walls/journal.py. In a file, workers, children and a stuck process all get heard.
const { appendFileSync } = require('node:fs')
const { journal } = require('./orders.cjs')

exports.record = (entry) => {
  try {
    appendFileSync(journal, JSON.stringify({ ...entry, epoch_ms: Date.now() }) + '\n')
  } catch {} // A full disk must not become a plugin's error.
}
