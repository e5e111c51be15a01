import json

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from dshlab import LabError, LogReader, Recipe, generate, measure_log, trace
from dshlab.log.chunks import stream_chunks
from dshlab.log.events import AssistantMessage, Chunk, PackedRun, StepStart
from dshlab.log.frames import frame_ends
from dshlab.meter.reassembly import cited_chunks, reassemble
from dshlab.synth import FAULTS

formats = st.sampled_from([0, 3, 4])
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("generated") / "session.jsonl.zstd"


@pytest.mark.filterwarnings("ignore:.*torn tail")
@given(st.integers(45, 4_000), formats, seeds, st.sampled_from([None, *FAULTS]))
def test_default_shape_has_exactly_the_events_asked_for(log, seq, version, seed, fault):
    made = generate(Recipe(seq, version, seed, fault=fault), log)
    measured = measure_log(log)
    assert measured.log_revision == made.events == seq
    assert measured.node_count == made.surface_nodes
    assert measured.surface_tokens == made.surface_tokens


@settings(max_examples=25)
@given(st.integers(2_000, 3_000), formats, seeds, st.integers(4, 600))
def test_surface_size_is_independent_of_seq(log, seq, version, seed, nodes):
    generate(Recipe(seq, version, seed, surface_nodes=nodes), log)
    measured = measure_log(log)
    assert (measured.log_revision, measured.node_count) == (seq, nodes)


@settings(max_examples=25)
@given(formats, seeds, st.integers(0, 4), st.integers(0, 4), st.integers(0, 3))
def test_restarts_compactions_and_calls_are_as_asked(log, version, seed, restarts, cuts, calls):
    seq = 20_000 if version == 0 else 500
    recipe = Recipe(seq, version, seed, restarts=restarts, compactions=cuts, tool_calls=calls)
    assert generate(recipe, log).events == seq
    turns = trace(log).turns
    assert sum(turn.state == "cold" for turn in turns) == restarts
    assert turns[-1].compactions_before == cuts
    replies = [row for row in LogReader(log).objects() if row["type"] == "assistant/message"]
    counts = [
        sum(block["type"] == "tool-call" for block in row["data"]["message"]["content"])
        for row in replies
    ]
    assert max(counts) <= calls


@given(formats, seeds, st.integers(0, 30_000))
def test_every_tool_result_has_the_size_asked_for(log, version, seed, tokens):
    recipe = Recipe(80, version, seed, surface_nodes=12, tool_calls=1, result_tokens=tokens)
    assert generate(recipe, log).surface_tokens == measure_log(log).surface_tokens
    for row in LogReader(log).objects():
        if row["type"] == "tool/result":
            [block] = row["data"]["message"]["content"]
            text = block.get("content", [block])[0]["text"]
            assert tokens - 4 <= len(text.encode("utf-16-le")) / 8 <= tokens


def test_a_size_may_be_any_kind_of_whole_number():
    assert Recipe(1e4, surface_nodes=np.int64(9)).session_id == Recipe(10_000).session_id
    for size in ("10k", 99.5, float("nan"), float("inf")):
        with pytest.raises(LabError, match="whole number"):
            Recipe(size)


@settings(max_examples=15)
@given(formats, seeds, st.integers(1, 3), st.integers(0, 2))
def test_a_fork_inherits_its_parents_events_and_none_of_its_turns(log, version, seed, forks, more):
    recipe = Recipe(600 if version else 20_000, version, seed, restarts=forks + more, forks=forks)
    parent = list(LogReader(generate(recipe.parent, log).path).objects())
    made = generate(recipe, log)
    rows, turns = list(LogReader(log).objects()), trace(log).turns
    cut = [n for n, row in enumerate(rows) if row["type"] == "session/end-seed"][forks - 1]
    assert rows[:cut] == parent[:cut]
    assert LogReader(log).header.parent_session == recipe.parent.session_id != made.session_id
    assert [turn.state for turn in turns if turn.state != "warm"] == ["fork", *["cold"] * more]
    assert len(turns) == sum(row["type"] == "turn/start" for row in rows[cut:])
    assert measure_log(log).log_revision == recipe.seq


@given(formats, seeds, st.integers(40, 400), st.integers(4, 20))
def test_uniform_nodes_keep_their_size_whatever_the_seq(log, version, seed, nodes, times):
    made = generate(Recipe.uniform(nodes * times, nodes, format=version, seed=seed), log)
    assert (made.events, made.surface_nodes) == (nodes * times, nodes)
    assert 35 * nodes < made.surface_tokens < 90 * nodes + 1_500


@given(formats, seeds, st.none() | st.integers(1, 100))
def test_chunks_add_up_to_their_message(log, version, seed, step_deltas):
    try:
        generate(Recipe(300 if version else 5_000, version, seed, step_deltas=step_deltas), log)
    except LabError:
        reject()
    step_rows = []
    for row in LogReader(log).load():
        if isinstance(row, StepStart):
            step_rows = []
        elif isinstance(row, Chunk | PackedRun):
            step_rows.append(row)
        elif isinstance(row, AssistantMessage) and (version or step_rows):
            chunks = stream_chunks(row.data.stream) if version else cited_chunks(row, step_rows)
            blocks = reassemble(chunk for chunk in chunks if chunk["type"] != "block-end")
            for block, stored in zip(blocks, row.data.message.content, strict=True):
                assert block["text"] == stored.get("text", "")
                assert block["arguments"] == stored.get("arguments", "")
                assert isinstance(json.loads(block["arguments"] or "{}"), dict)


def test_a_seed_fixes_the_bytes_and_another_seed_changes_them(tmp_path):
    def content(seed):
        return generate(Recipe(5_000, seed=seed), tmp_path / "log").path.read_bytes()

    assert content(1) == content(1) != content(2)


def test_planted_presteps_are_read_back(log):
    recipe = Recipe(
        50_000, restarts=3, warm_prestep_ms=7, cold_prestep_ms=100, cold_us_per_seq=1000
    )
    generate(recipe, log)
    for turn in trace(log).turns:
        assert turn.prestep_ms == (100 + turn.seq if turn.state == "cold" else 7)


def test_a_million_seq_have_the_size_of_a_real_log(log):
    made = generate(Recipe(1_000_000), log)
    with log.open("rb") as file:
        frames = sum(1 for _ in frame_ends(file, made.file_bytes))
    assert made.file_bytes == pytest.approx(14e6, rel=0.15)
    assert sum(map(len, LogReader(log).blocks())) == pytest.approx(36e6, rel=0.1)
    assert frames == pytest.approx(33_000, rel=0.1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--seq", "5"], "seq must be from"),
        (["--seq", "1e30k"], "seq must be from"),
        (["--seq", "many"], "invalid size"),
        (["--seq", "1000", "--surface-nodes", "900"], "cannot hold"),
        (["--seq", "1000", "--surface-nodes", "1000000000"], "cannot hold"),
        (["--seq", "1000", "--surface-nodes", "1"], "at least 2 surface nodes"),
        (["--seq", "1000", "--restarts", "-1"], "restarts must be"),
    ],
)
def test_impossible_requests_are_refused_and_leave_no_file(cli, tmp_path, words, cause):
    run = cli("generate", *words, "-o", "log.zstd")
    assert run.status == 2
    assert cause in run.err
    assert not list(tmp_path.iterdir())


def test_only_a_generated_log_is_ever_replaced(cli, tmp_path):
    real = '{"type":"session","version":0,"id":"mine"}\n'
    (tmp_path / "mine.jsonl").write_text(real)
    assert cli("generate", "--seq", "100", "-o", "mine.jsonl").status == 2
    assert (tmp_path / "mine.jsonl").read_text() == real
    for seq in (100, 200):
        assert cli("generate", "--seq", seq, "-o", "made.jsonl", "--json").json["events"] == seq
