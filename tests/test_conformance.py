"""The generator and the meter against the real releases."""

import shutil
from contextlib import ExitStack, contextmanager
from functools import cache
from random import Random

import pytest

from dshlab import LogReader, Recipe, TokenMeter, generate, trace
from dshlab.harness import Harness, Reply, Setup, ToolCall
from handmade import ROUTE, Handmade, text

pytestmark = [pytest.mark.harness, pytest.mark.xdist_group("conformance")]
RELEASE_OF = {0: "0.1.2rc1", 3: "0.1.5rc1", 4: "0.2.1rc2"}
each_format = pytest.mark.parametrize("version", RELEASE_OF)
ALPHABET = ["a", " ", "word ", "字", "🙂", "\n", '"', "\\", "\u2028", "é", "\x01"]


@pytest.fixture(scope="module")
def running():
    """A harness for each key, kept between tests. It caches by session id, so no id may repeat."""
    with ExitStack() as kept:
        yield cache(lambda key, release=None: kept.enter_context(Harness(Setup(release=release))))


@contextmanager
def opened(dsh, log):
    """With no log, a new session."""
    try:
        yield dsh.resume(log) if log else dsh.create()
    finally:
        dsh.unload()


def assert_meters_agree(dsh):
    theirs = dsh.measure().raw
    reader = LogReader(dsh.log_path())
    meter = TokenMeter(reader.header.version)
    reader.fold(meter.fold)
    ours = meter.measure()
    assert meter.nodes() == [(node["seq"], node["heuristicTokens"]) for node in theirs["nodes"]]
    assert ours.log_revision == theirs["logRevision"]
    assert ours.baseline_kind == theirs["baseline"]["kind"]
    assert ours.baseline_tokens == theirs["baseline"]["tokens"]
    assert ours.surface_delta_tokens == theirs["surfaceDeltaTokens"]
    assert ours.total_tokens == theirs["totalTokens"]


def random_text(rng, longest=40):
    return "".join(rng.choices(ALPHABET, k=rng.randint(1, longest)))


@each_format
@pytest.mark.parametrize("seed", range(3))
def test_release_resumes_a_generated_log_and_finishes_a_turn(tmp_path, running, version, seed):
    rng = Random(seed)
    knobs = [{}, {"surface_nodes": rng.randint(10, 300)}, {"compactions": 3, "restarts": 2}][seed]
    seq = rng.randint(10_000, 30_000) if version == 0 or not seed else rng.randint(1_000, 3_000)
    made = generate(Recipe(seq, version, seed, **knobs), tmp_path / "log.zstd")
    with opened(dsh := running(version), made.path) as loaded:
        assert loaded.surface_nodes == made.surface_nodes
        assert dsh.release.version == RELEASE_OF[version]
        assert_meters_agree(dsh)
        turn = dsh.turn()
        assert (turn.outcome, turn.compaction_ms) == ("completed", 0)
        assert_meters_agree(dsh)


@each_format
def test_the_harness_resumes_a_generated_fork(tmp_path, running, version):
    recipe = Recipe(600 if version else 9_000, version, forks=2, result_tokens=50)
    made = generate(recipe, tmp_path / "log.zstd")
    with opened(dsh := running(version), made.path) as loaded:
        assert loaded.surface_nodes == made.surface_nodes
        assert dsh.turn().outcome == "completed"


@pytest.mark.parametrize("version", [0, 3])
def test_generated_logs_pass_the_strict_checks_of_migration(tmp_path, running, version):
    made = generate(Recipe(3_000, version, compactions=1, restarts=1), tmp_path / "log.zstd")
    with opened(dsh := running("migrating", RELEASE_OF[4]), made.path):
        assert dsh.turn().outcome == "completed"
        assert_meters_agree(dsh)


@pytest.mark.parametrize(
    ("seed", "fault", "outcome"),
    [
        (0, "stalled-turn", "completed"),
        (1, "torn-tail", "completed"),
        (2, "dangling-call", "error"),
    ],
)
def test_planted_faults_behave_as_real_ones_do(tmp_path, running, seed, fault, outcome):
    made = generate(Recipe(2_000, seed=seed, fault=fault), tmp_path / "log.zstd")
    with opened(dsh := running(0), made.path) as loaded:
        assert loaded.seq in (2_000, 2_001)
        assert dsh.turn().outcome == outcome


@each_format
def test_meter_and_trace_follow_a_session_that_the_harness_writes(tmp_path, running, version):
    rng = Random(version)
    dsh = running(version)
    dsh.place(Handmade(version).write(tmp_path / "empty.zstd"))  # A log chooses the release.
    with opened(dsh, None):
        assert dsh.release.version == RELEASE_OF[version]
        (dsh.workspace / "a.txt").write_text(random_text(rng, 900), encoding="utf-8")
        read = ToolCall("read", '{"file_path": "a.txt"}')
        presteps_ms = []
        for number in range(1, 9):
            if number == 4:
                dsh.resume()
            if number == 6:
                assert dsh.compact().outcome == "compacted"
                assert_meters_agree(dsh)
            cut_off = number in (3, 7)  # The token limit drops the reply's tool calls.
            calls = (read,) * rng.randint(1, 3)
            dsh.model.script(Reply(random_text(rng), random_text(rng), calls, truncated=cut_off))
            if not cut_off:
                dsh.model.script(Reply(random_text(rng, 400), report_usage=number % 3 != 2))
            presteps_ms.append(dsh.turn(random_text(rng)).prestep_ms)
            assert_meters_agree(dsh)
        log = shutil.copy(dsh.log_path(), tmp_path)
    turns = trace(log).turns
    assert [turn.state for turn in turns] == ["first", "warm", "warm", "cold", *["warm"] * 4]
    assert [turn.prestep_ms for turn in turns] == pytest.approx(presteps_ms, abs=100)


def random_chunks(rng):
    """A stream that disagrees with its message, which no recorded log does."""
    chunks = []
    for index in range(rng.randint(0, 3)):
        kind = rng.choice(["text", "reasoning", "tool-call"])
        if rng.random() < 0.5:
            chunks.append({"type": "block-start", "index": index, "blockType": kind})
        for _ in range(rng.randint(1, 4)):
            call = {"id": "c", "argumentsDelta": random_text(rng)}
            call |= rng.choice([{}, {"name": random_text(rng)}])
            member = call if kind == "tool-call" else {"text": random_text(rng)}
            chunks.append({"type": f"{kind}-delta", "index": index, **member})
        for _ in range(rng.randint(0, 2)):
            chunks.append({"type": "block-end", "index": index, "block": text(random_text(rng))})
    return [*chunks, {"type": "finish", "reason": {"kind": rng.choice(["stop", "max-tokens"])}}]


@each_format
def test_meter_agrees_on_seeded_odd_sessions(tmp_path, running, version):
    numbers = [1.0, 0.5, 1e21, 1e-7, 123456.789e3, -0.0, 1e-6]
    for seed in range(4):
        rng = Random(seed)
        log = Handmade(version, id=f"odd-{seed}")
        for _ in range(3):
            log.open_step()
            log.user(
                text(random_text(rng) + "\ud83d"), {"type": "note", "n": numbers, "s": "\udc00"}
            )
            if log.turn == 1 or rng.random() < 0.5:
                tool = {"name": "t", "description": "字\ud800", "parameters": {"x": numbers}}
                log.request_header(tools=[tool], config={**ROUTE, "temperature": rng.random()})
            usage = {
                "inputTokens": rng.choice([1, 5_000]),
                "outputTokens": 3,
                "cacheWriteTokens": 2,
            }
            log.reply(text(random_text(rng)), chunks=random_chunks(rng), usage=usage)
            if seed == 3:
                log.request_header()
            log.close_step()
        with opened(dsh := running(version), log.write(tmp_path / "odd.zstd")):
            assert_meters_agree(dsh)
