// The instruments keep the real time, even when plugins are shown a later one.
export const nowMs = performance.now.bind(performance)
