import json
import random
from collections import defaultdict

import pytest
from scipy.stats import kendalltau

import dshlab
from dshlab.stats.trend import rise_p_value
from handmade import Handmade, text

SECRET = "private-words"


def step(log, number, gap_ms=2, tools=(), cached=900, approval_ms=0):
    """1 s to the first token and 2 s for 100 tokens. Tools, as (name, ms), all start at once."""
    at = {"turn": log.turn, "step": number}
    log.add("step/start", at, gap_ms)
    if (log.turn, number) == (1, 1):
        log.user(text(SECRET))
        log.request_header()
    chunk = {"type": "text-delta", "index": 0, "text": SECRET}
    log.add("assistant/chunk", {**at, "chunk": chunk}, 1000)
    log.time += 2000
    usage = {"inputTokens": 1000 - cached, "cacheReadTokens": cached, "outputTokens": 100}
    log.rows[log.reply(text(SECRET), usage=usage)]["data"].update(at)
    ids = [f"call-{len(log.rows)}-{n}" for n in range(len(tools))]
    for id_, (name, _) in zip(ids, tools, strict=True):
        log.add("tool/call", {**at, "callId": id_, "name": name, "arguments": SECRET})
    if approval_ms:
        log.add("approval/asked", {"id": "a", "callId": ids[0], "toolName": tools[0][0]})
        log.add("approval/decided", {"id": "a", "outcome": "allowed-once"}, approval_ms)
    began = log.time
    for id_, (_, ms) in zip(ids, tools, strict=True):
        log.time = began + ms
        block = {"type": "tool-result", "toolCallId": id_, "content": [text(SECRET)]}
        message = log.message("user", [block], {"kind": "tool", "callId": id_})
        log.add("tool/result", {**at, "message": message}, surfaceOp="append")
    log.add("step/end", at)


def session(*steps, name="one"):
    log = Handmade(id=name)
    log.start_turn()
    for number, options in enumerate(steps, 1):
        step(log, number, **options)
    log.end_turn()
    return log


def test_the_parts_leave_out_the_users_own_wait(cli, tmp_path):
    asked = {"tools": [("bash", 500)], "approval_ms": 600_000, "gap_ms": 30}
    log = session(asked, {"cached": 0, "gap_ms": 20}, {"gap_ms": 0}).write(tmp_path / "log.zstd")
    use = cli("trace", log, "--json").json["summary"]
    assert use["parts_ms"] == {"dsh": 50, "model": 9000, "tools": 500, "compaction": 0}
    assert (use["wait_ms"], use["approval_ms"]) == (9550, 600_000)
    assert [(t["name"], t["total_ms"]) for t in use["tools"]] == [("bash", 500)]
    (model,) = dshlab.trace(log).summary.models
    assert (model.first_token_ms, model.tokens_per_s) == (1000, 50)
    assert (model.cache_misses, model.cache_chances) == (1, 2)
    shown = cli("trace", log).out
    assert "the model: 94%" in shown.splitlines()[0]
    assert "10 min in which DSH waited for you" in shown


def test_a_stall_of_unknown_length_is_not_hidden_by_the_models_time(cli, tmp_path):
    log = session({})
    log.start_turn()
    log.end_turn("interrupted")
    shown = cli("trace", log.write(tmp_path / "log.zstd")).out
    assert "took at least 3 s" in shown
    assert "1 turn stalled before the first step" in shown


def test_a_provider_that_reports_no_cache_has_no_misses(tmp_path):
    log = session({"cached": 0}, {"cached": 0}).write(tmp_path / "log.zstd")
    assert dshlab.trace(log).summary.models[0].cache_chances == 0


@pytest.mark.parametrize(
    ("gap_ms", "grows"),
    [
        pytest.param(lambda n, noise: 3 * n + 20 * noise, True, id="linear"),
        pytest.param(lambda n, noise: 4 * n + 2000 * (noise < 0.3), True, id="under-spikes"),
        pytest.param(lambda n, noise: n * n / 20, True, id="quadratic"),
        pytest.param(lambda n, noise: 100 + 400 * noise, False, id="slow-but-steady"),
        pytest.param(lambda n, noise: 5000 if n > 55 else 20 * noise, False, id="one-busy-spell"),
        pytest.param(lambda n, noise: 900 if n > 55 else n / 5, False, id="a-drift-and-a-spike"),
        pytest.param(lambda n, noise: 300 if n > 44 else 20 * noise, False, id="one-jump"),
        pytest.param(lambda n, noise: n / 5, False, id="too-small-to-notice"),
    ],
)
def test_growth_between_steps_is_told_from_noise(cli, tmp_path, gap_ms, grows):
    noise = random.Random(1).random
    steps = [{"gap_ms": round(gap_ms(n, noise()))} for n in range(60)]
    shown = cli("trace", session(*steps).write(tmp_path / "log.zstd")).out
    assert ("between steps grows" in shown, "dshlab blame one" in shown) == (grows, grows)


def test_the_trend_test_agrees_with_scipy():
    for seed in range(20):
        noise = random.Random(seed)
        values = [noise.gauss(n * seed / 20, 1) for n in range(12)]
        exact = kendalltau(range(12), values, method="exact", alternative="greater")
        assert rise_p_value(values) == pytest.approx(exact.pvalue)


def test_a_home_fits_on_one_screen(cli, tmp_path):
    for n in range(30):
        tools = [(f"{n}{'工具' * 60}", 10), (f"{n}{'x' * 200}", 20)]
        session({"tools": tools}, name=f"session-{n:036}").write(tmp_path / f"{n}/session.jsonl")
    lines = cli("trace", tmp_path).out.splitlines()
    assert lines[0].startswith("30 turns in 30 sessions")
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 100


def nested_rows(file):
    """Each thread's slices as (depth, name), once it is checked that they nest."""
    events = json.loads(file.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    rows, open_until = defaultdict(list), defaultdict(list)
    for event in sorted((e for e in events if e["ph"] == "X"), key=lambda e: e["ts"]):
        assert min(event["ts"], event["dur"]) >= 0
        stack, end = open_until[event["tid"]], event["ts"] + event["dur"]
        while stack and stack[-1] <= event["ts"]:
            stack.pop()
        assert not stack or end <= stack[-1]
        rows[names[event["tid"]]].append((len(stack), event["name"]))
        stack.append(end)
    return rows


def test_out_writes_a_report_and_a_timeline_without_text(cli, tmp_path):
    hostile = "<script>\x1b[2J"
    log = session({"tools": [("read", 100), (hostile, 300)]}, {"tools": [("bash", 50)]})
    run = cli("trace", log.write(tmp_path / "log.zstd"), "--out", "out")
    timeline = tmp_path / "out/turns.trace.json"
    rows = nested_rows(timeline)
    assert rows["turns"][:7] == [
        *[(0, "turn 1"), (1, "prestep"), (1, "step 1")],
        *[(2, "first_token"), (2, "streaming"), (2, "tools"), (2, "between")],
    ]
    assert (rows["tools 1"], len(rows["tools 2"])) == ([(0, "read"), (0, "bash")], 1)
    written = {path: path.read_text() for path in (tmp_path / "out").rglob("*.*")}
    assert not [each for each in (run.out, *written.values()) if SECRET in each or "\x1b" in each]
    assert "&lt;script&gt;" in written[tmp_path / "out/report.html"]
    timeline.unlink()
    dshlab.build_report(tmp_path / "out")
    assert timeline.read_text() == written[timeline]


def test_the_timeline_nests_when_the_clock_steps_back(tmp_path):
    log = session({}, {"gap_ms": -2500}, {})
    log.time -= 62_000
    log.start_turn()
    step(log, 1)
    dshlab.report_trace(dshlab.trace(log.write(tmp_path / "log.zstd")), tmp_path / "out")
    assert {(0, "turn 1"), (0, "turn 2")} <= set(
        nested_rows(tmp_path / "out/turns.trace.json")["turns"]
    )


def test_a_timeline_of_the_users_is_not_overwritten(cli, tmp_path):
    (theirs := tmp_path / "turns.trace.json").write_text("mine")
    run = cli("trace", session({}).write(tmp_path / "log.zstd"), "--out", tmp_path)
    assert (run.status, theirs.read_text()) == (2, "mine")


def test_a_log_without_turns_claims_nothing(cli, tmp_path):
    run = cli("trace", Handmade().write(tmp_path / "log.zstd"), "--out", "out")
    assert run.out.startswith("No time was measured")
    assert [a.verdict.lower() for a in dshlab.read_results("out").answers] == ["not measured"] * 2
