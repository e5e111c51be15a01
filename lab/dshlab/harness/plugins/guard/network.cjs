// Connections go only to the lab, and to servers that this harness or its children opened.
// Any other fails as if nothing listened there or, when held, opens and is never answered.
const dgram = require('node:dgram')
const dns = require('node:dns')
const fs = require('node:fs')
const net = require('node:net')
const path = require('node:path')
const { hold, labPorts, ownNetwork, servers } = require('../orders.cjs')
const { isPrivate, readOnly } = require('./files.cjs')
const { notingCaller, refuse, systemError, wrap } = require('./refusals.cjs')

const THIS_MACHINE = /^(localhost\.?|(::ffff:)?127\.0\.0\.1|::1?|0\.0\.0\.0)$/i
const isLocal = (host) => THIS_MACHINE.test(host) || /^127\.[\d.]+$|\.localhost$/i.test(host)
const isPipeName = (name) => /^(\0|\\\\[.?]\\pipe\\)/.test(name)
const refuseHost = (host) => refuse('network', isLocal(host) ? 'local' : 'remote')

// A file for each open server, since workers and children share no memory.
const marker = (address) =>
  path.join(servers, Buffer.from(String(address)).toString('hex').slice(-200))

function isOwnPort(port, protocol = 'tcp') {
  if (protocol === 'tcp' && labPorts.includes(Number(port))) return true
  if (!ownNetwork) return fs.existsSync(marker(`${protocol}${Number(port)}`))
  // Whatever listens in our namespace is ours, be it Node or not.
  const hex = Number(port).toString(16).toUpperCase().padStart(4, '0')
  const listening = new RegExp(`:${hex} 0+:0000 (0A|07) `)
  return [protocol, `${protocol}6`]
    .map((table) => `/proc/net/${table}`)
    .some((table) => fs.existsSync(table) && listening.test(fs.readFileSync(table, 'latin1')))
}

const isOwn = (host, port, protocol) => THIS_MACHINE.test(host) && isOwnPort(port, protocol)
const isOwnPipe = (name) => (isPipeName(name) ? fs.existsSync(marker(name)) : isPrivate(name))

function markWhileOpen(server, address) {
  fs.writeFileSync(marker(address), '')
  server.once('close', () => fs.rmSync(marker(address), { force: true }))
}

// Every way to listen ends here, with the address already looked up.
wrap(net.Server.prototype, '_listen2', (original, [address, port, family, ...rest], server) => {
  const isPipe = port === -1
  if (isPipe && !isPipeName(address) && !isPrivate(address))
    return process.nextTick(() => server.emit('error', readOnly('listen')))
  // Other machines must not reach a process that holds the conversation.
  if (!isPipe && !ownNetwork && address !== '::1') [address, family] = ['127.0.0.1', 4]
  original(address, port, family, ...rest)
  if (server.listening) markWhileOpen(server, isPipe ? address : `tcp${server.address().port}`)
})

wrap(net.Socket.prototype, 'connect', (original, args, socket) => {
  const [options, callback] = Array.isArray(args[0]) ? args[0] : net._normalizeArgs(args)
  const host = options.path ? 'localhost' : options.host || 'localhost'
  if (options.path ? isOwnPipe(options.path) : isOwn(host, options.port)) return original(...args)
  refuseHost(host)
  const instead = { ...options, path: undefined, autoSelectFamily: false, localAddress: undefined }
  if (hold) {
    Object.assign(instead, { host: '127.0.0.1', port: silentPort() })
    // Or a client's own limit on the handshake would hide how long the plugin waits for an answer.
    if (socket.encrypted)
      socket.once('connect', () => setImmediate(() => socket.emit('secureConnect')))
  } else {
    // The socket gets as far as looking up a name, and that gives no address.
    const error = systemError('ECONNREFUSED', 'connect', 'dshlab lets no connection out')
    const lookup = (_name, _options, answer) => setImmediate(answer, error)
    Object.assign(instead, { host: 'nowhere.invalid', port: 1, lookup })
  }
  return original(instead, ...(callback ? [callback] : []))
})

let silent
/** A server in this very thread, which drops what it is sent and never answers. */
function silentPort() {
  const ignore = (socket) =>
    socket
      .on('error', () => {})
      .resume()
      .unref()
  silent ??= net.createServer(ignore).listen(0).unref()
  return silent.address().port
}

wrap(globalThis, 'fetch', (original, args) => {
  const isToLab = labPorts.some((port) => String(args[0]).startsWith(`http://127.0.0.1:${port}/`))
  return isToLab ? original(...args) : notingCaller(original, args)
})

function failLater(callback, code, syscall) {
  if (hold)
    setInterval(() => {}, 2 ** 30) // A child must not run out of work and leave.
  else if (typeof callback === 'function')
    setImmediate(callback, systemError(code, syscall, 'dshlab lets no request out'))
}

for (const owner of [dns, dns.Resolver.prototype, dns.promises, dns.promises.Resolver.prototype]) {
  const promises = owner === dns.promises || owner === dns.promises.Resolver.prototype
  for (const name of Object.getOwnPropertyNames(owner)) {
    if (!/^(lookup|resolve|reverse)/.test(name)) continue
    wrap(owner, name, (original, args) => {
      const [host] = args
      if (name === 'lookup' && (!host || net.isIP(host) || host === 'localhost'))
        return original(...args)
      refuseHost(host)
      if (promises) return new Promise((_, reject) => failLater(reject, 'ENOTFOUND', name))
      return failLater(args.at(-1), 'ENOTFOUND', name)
    })
  }
}

wrap(dgram.Socket.prototype, 'bind', (original, args, socket) => {
  socket.prependOnceListener('listening', () =>
    markWhileOpen(socket, `udp${socket.address().port}`),
  )
  return original(...args)
})

for (const name of ['send', 'connect']) {
  wrap(dgram.Socket.prototype, name, (original, args, socket) => {
    try {
      if (socket.remoteAddress()) return original(...args) // Checked when it connected.
    } catch (error) {
      if (error.code !== 'ERR_SOCKET_DGRAM_NOT_CONNECTED') throw error
    }
    // send(data, [offset, length,] port, host) and connect(port, host)
    const given = args.filter((arg) => typeof arg !== 'function')
    const at = name === 'connect' ? 0 : given.length > 3 ? 3 : 1
    const [port, host = 'localhost'] = given.slice(at)
    if (isOwn(host, port, 'udp')) return original(...args)
    refuseHost(host)
    return failLater(args.at(-1), 'ECONNREFUSED', name)
  })
}
