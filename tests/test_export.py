import base64

import pytest

from dshlab import Harness, Setup, measure_log, scan, trace
from dshlab.harness import Reply, ToolCall

EXPORTER = """
export function apply(ctx) {
  ctx.on('dshlab/export', async (_, { session }) => {
    const dsh = await ctx.get('loader').import('@deepseek-ai/dsh-session-log-export')
    const deps = dsh.sessionLogExportDeps(ctx)
    const { signal } = new AbortController()
    await dsh.flushLiveSessionLog(deps, session.id, signal)
    const root = dsh.readSessionLogText
      ? await dsh.readSessionLogText(deps.sessionPersistence, session.id, signal)
      : await deps.sessionPersistence.readRaw(session.id, signal)
    const zip = new Response(dsh.streamSessionLogZip(deps, root, session.id, true, 6, signal))
    const data = Buffer.from(await zip.arrayBuffer()).toString('base64')
    return { name: dsh.sessionLogZipFilename(session.id), data }
  })
}
"""


@pytest.mark.harness
@pytest.mark.parametrize("release", ["0.1.2rc1", "0.2.1rc2"])
def test_the_harness_s_own_export_reads_like_its_logs(tmp_path, release):
    (tmp_path / "exporter.mjs").write_text(EXPORTER)
    setup = Setup(release=release, web=True, plugins=[tmp_path / "exporter.mjs"])
    task = '{"description": "look", "prompt": "Look.", "run_in_background": false}'
    with Harness(setup) as dsh:
        dsh.create()
        dsh.model.script(Reply("字 🙂", tool_calls=(ToolCall("subagent", task),)))
        dsh.turn()
        dsh.resume()  # Else the subagent may still be writing.
        exported = dsh.call("export")
        archive = tmp_path / exported["name"]
        archive.write_bytes(base64.b64decode(exported["data"]))
        log = dsh.log_path()
        assert measure_log(archive) == measure_log(log)
        stored = trace(log.parents[2]).turns
    assert len({turn.session_id for turn in stored}) == 2
    assert sorted(map(repr, trace(archive).turns)) == sorted(map(repr, stored))
    assert [session.is_healthy for session in scan(tmp_path).sessions] == [True, True]
