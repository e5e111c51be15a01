"""Cutting, extending and compacting a session, by editing its log."""

import pytest

import dshlab
from dshlab.diagnosis.examination import Diagnosis
from dshlab.harness.adapting import adapt
from dshlab.log.discovery import find_logs
from dshlab.log.text import LogText
from dshlab.studies.calibration.measuring.session_index import SessionIndex, read_ending
from dshlab.studies.calibration.measuring.variants import Variants
from dshlab.studies.calibration.records import Shape

SIZES = {0: 20_000, 3: 400, 4: 400}


def generated(folder, log_format=0, **options):
    recipe = dshlab.Recipe(SIZES[log_format], log_format, **{"compactions": 0, **options})
    return dshlab.generate(recipe, folder / "session.jsonl.zstd").path


def variants_of(log, limit_tokens=800_000):
    index = SessionIndex(log)
    return Variants(index, read_ending(log, index.whole_rows), limit_tokens, pruned=True)


def prefix_near(variants, seq):
    return min(variants.prefixes(), key=lambda each: abs(each.shape.seq - seq))


def written(variant, folder):
    """The log, and its size by the meter, which must be the one that was promised."""
    variant.write(path := folder / "variant.zstd")
    seen = dshlab.measure_log(path)
    shape = Shape(seen.log_revision, seen.node_count, seen.surface_tokens, seen.total_tokens)
    assert (shape.seq, shape.nodes) == (variant.shape.seq, variant.shape.nodes)
    assert shape.surface_tokens == pytest.approx(variant.shape.surface_tokens, abs=10)
    return path, shape


def damage(log):
    """A variant is made after any migration, so only its own release has to accept it."""
    harmless = {"open-turn", "stalled-turn", "migration-refused"}
    return {finding.code for finding in Diagnosis(log).findings} - harmless


@pytest.mark.parametrize("log_format", SIZES)
def test_a_prefix_is_the_start_of_the_log_and_an_extension_keeps_its_shape(tmp_path, log_format):
    log, size = generated(tmp_path, log_format), SIZES[log_format]
    variants = variants_of(log)
    sizes = [each.shape.seq for each in variants.prefixes()]
    assert sizes == sorted(set(sizes))

    prefix, shape = written(prefix_near(variants, size / 2), tmp_path)
    lines = list(LogText(prefix).lines())
    assert lines == list(LogText(log).lines())[: len(lines)]
    assert shape.seq == pytest.approx(size / 2, rel=0.04)

    for variant in (prefix_near(variants, 5 * size), variants.grown_to(5 * size)):
        longer, shape = written(variant, tmp_path)
        assert shape.nodes == pytest.approx(5 * variants.whole.shape.nodes, rel=0.1)
        numbers = [turn.turn for turn in dshlab.trace(longer).turns]
        assert numbers == list(range(1, len(numbers) + 1))
        assert not damage(longer)


@pytest.mark.parametrize("log_format", SIZES)
def test_the_context_varies_while_seq_stays(tmp_path, log_format):
    variants = variants_of(generated(tmp_path, log_format))
    planned = variants.grown_to(2 * SIZES[log_format]).shape
    contexts = variants.contexts(planned)
    assert contexts[-1].shape.nodes > 10 * contexts[0].shape.nodes
    for variant in (contexts[0], contexts[-30], contexts[-1]):
        log, shape = written(variant, tmp_path)
        assert shape.seq == planned.seq
        assert shape.context_tokens == pytest.approx(variant.shape.context_tokens, rel=0.002)
        assert not damage(log)


def test_no_session_is_made_larger_than_the_harness_would_let_it_grow(tmp_path):
    variants = variants_of(generated(tmp_path), limit_tokens=60_000)
    for variant in (variants.grown_to(200_000), prefix_near(variants, 200_000)):
        assert 55_000 < written(variant, tmp_path)[1].context_tokens < 60_000


@pytest.mark.parametrize("fault", ["stalled-turn", "open-turn", "dangling-call"])
def test_neither_faults_nor_compactions_are_repeated(tmp_path, fault):
    variants = variants_of(generated(tmp_path, fault=fault, compactions=1, restarts=1))
    longer, _ = written(variants.grown_to(90_000), tmp_path)
    turns = dshlab.trace(longer).turns
    assert max(turn.compactions_before for turn in turns) == 1
    assert {(t.state, t.outcome) for t in turns if t.seq > 25_000} == {("warm", "stepped")}
    assert all(each.seq < 21_000 for each in Diagnosis(longer).findings if each.code != "open-turn")
    never_compacted, _ = written(prefix_near(variants, 90_000), tmp_path)
    assert not dshlab.trace(never_compacted).compactions


def test_real_logs_can_be_cut_extended_and_compacted(shared, tmp_path):
    recorded = [shared / "recorded-logs/0.1.5rc1", shared / "recorded-logs/0.2.1rc2/fork"]
    logs = [*find_logs(recorded), *find_logs(shared / "field-logs")[:5]]
    assert len(logs) > 10
    for index, log in enumerate(logs):
        variants = variants_of(adapt(log, tmp_path / str(index)).path)
        planned = variants.grown_to(2 * variants.whole.shape.seq)
        contexts = variants.contexts(planned.shape)
        for variant in (variants.prefixes()[0], planned, contexts[0], contexts[-1]):
            assert damage(written(variant, tmp_path)[0]) <= damage(log), log
