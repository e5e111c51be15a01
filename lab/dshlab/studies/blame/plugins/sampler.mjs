// A worker thread that profiles the main thread and reports to the lab on a channel of its own, so
// that a blocked event loop cannot hide the answer. It never disconnects from the inspector: doing
// so while the main thread is blocked can abort the process.
import { Session } from 'node:inspector/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads'
import { connect } from '../../../harness/plugins/channel.mjs'
import { Journal } from './journal.mjs'

// The inspector interrupts JavaScript, but has to wait for a native call to return.
const NATIVE_CALL_PATIENCE_MS = 4000

const journal = new Journal(workerData.buffer)
const told = { site: [], plugin: [] }
const inspector = new Session()
inspector.connectToMainThread()
let profileOriginUs

const monotonicUs = () => Number(process.hrtime.bigint() / 1000n)
const mainThreadMs = (us) => (us - workerData.originUs) / 1000

const operations = {
  async start() {
    await inspector.post('Profiler.enable')
    await inspector.post('Profiler.setSamplingInterval', { interval: workerData.intervalUs })
    profileOriginUs = monotonicUs()
    await inspector.post('Profiler.start')
  },

  async report() {
    const nowUs = monotonicUs()
    const recorded = journal.take()
    for (let sent; (sent = receiveMessageOnPort(parentPort));)
      told[sent.message[0]].push(sent.message[1])
    const described = { sites: told.site, plugins: told.plugin, harness_url: workerData.harnessUrl }
    const stopped = await Promise.race([
      inspector.post('Profiler.stop'),
      sleep(NATIVE_CALL_PATIENCE_MS),
    ])
    const profile = stopped?.profile
    // On Linux V8 reads the same clock. Where it does not, the request marks the profile's start.
    const sameClock = profile?.startTime >= profileOriginUs && profile.startTime <= nowUs
    const profile_start_ms = mainThreadMs(sameClock ? profile.startTime : profileOriginUs)
    return { ...recorded, ...described, profile, profile_start_ms, now_ms: mainThreadMs(nowUs) }
  },
}

// At once, because a plugin may block the loop for good before any turn begins.
const started = operations.start()
connect('sampler', (operation) => (operation === 'started' ? started : operations[operation]()))
