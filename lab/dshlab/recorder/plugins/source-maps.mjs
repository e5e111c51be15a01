// Reads `[url, [[line, column], ...]]` pairs, and prints the `[source, line]` that each place was
// built from, or null. Lines count from 0. A column of null stands for the end of the line.
import { readFileSync } from 'node:fs'
import { SourceMap } from 'node:module'

async function mapOf(url) {
  const link = [...readFileSync(url, 'utf8').matchAll(/^\/\/# sourceMappingURL=(\S+)/gm)].at(-1)
  const at = new URL(link[1], url)
  const text = at.protocol === 'data:' ? await (await fetch(at)).text() : readFileSync(at, 'utf8')
  return new SourceMap(JSON.parse(text))
}

const origins = []
for (const [url, places] of JSON.parse(readFileSync(0, 'utf8'))) {
  const map = await mapOf(new URL(url)).catch(() => null) // Many a package leaves its maps out.
  for (const [line, column] of places) {
    const entry = map?.findEntry(line, column ?? Infinity)
    const isFound = entry?.generatedLine === line && entry.originalSource
    origins.push(isFound ? [entry.originalSource, entry.originalLine] : null)
  }
}
console.log(JSON.stringify(origins))
