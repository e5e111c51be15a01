"""Tool calls that their step left unanswered: each gets a result, inside that step."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import chain, dropwhile

from dshlab.diagnosis.examination import Diagnosis
from dshlab.diagnosis.findings import quoted
from dshlab.log.rewriter import Event
from dshlab.log.text import LogText, split_lines
from dshlab.repair import results
from dshlab.repair.cures import Cure, header_with
from dshlab.repair.cures.slices import SurfaceHistory, set_slice
from dshlab.repair.outcome import Change
from dshlab.repair.renumbering import first_seq, renumber_blocks, renumber_event, row_seq
from dshlab.repair.resuming import ends_before
from dshlab.repair.seq_map import SeqMap


def poison_cure(diagnosis: Diagnosis, surface: SurfaceHistory) -> Cure:
    log, steps = diagnosis.reader, diagnosis.pairing.poisoned
    log_format = log.header.format
    lines = _lines_at(log, {seq for step in steps for seq in results.seqs_to_read(step)})
    answers = [results.MissingResult(step, call, lines) for step in steps for call in step.calls]
    seq_map = SeqMap([place for answer in answers for place in answer.placements()])
    inserts: dict[int, list[Event]] = {}  # By the old seq that they go before.
    owners = {}  # From each result to the message that announced its call, by their new seqs.
    seqs = iter(seq_map.placed_seqs)
    for answer in answers:
        placed = list(answer.events(seqs, seq_map, log_format))
        inserts.setdefault(answer.step.results_before_seq, []).extend(placed)
        owners[placed[-1]["seq"]] = seq_map.new_seq(answer.call.message_seq)
    slices = surface.changed_slices(seq_map, owners)
    touched = sorted({*inserts, *slices, *seq_map.moved})

    def rewritten(event: Event) -> Iterator[Event]:
        seq = first_seq(event)
        yield from inserts.get(seq, ())
        if seq not in seq_map.moved:
            renumber_event(event, seq_map.new_seq, log_format.version)
            if seq in slices:
                set_slice(event, slices[seq], log_format)
            yield event

    def edit(blocks: Iterator[bytes]) -> Iterator[bytes]:
        rewriters = dict.fromkeys(touched, rewritten)
        return renumber_blocks(blocks, seq_map.new_seq, log_format.version, rewriters)

    hidden = set().union(*slices.values())
    changes = [
        _describe(answer, is_hidden=seq in hidden)
        for answer, seq in zip(answers, owners, strict=True)
    ]
    what = "Renumber the events from here on, and every field that refers to one."
    changes.append(Change("renumber", touched[0], what))
    what = "Make this compaction hide a result exactly when it hides the call."
    changes += [Change("adjust-compaction", seq, what) for seq in slices]
    cut, header = log.header.seed_length, None
    if log_format.cut_in_header and seq_map.new_cut(cut) != cut:
        header = header_with(log, seedLength=seq_map.new_cut(cut))
    others = (each for each in diagnosis.refusals if each.code != "dangling-tool-call")
    is_all_settled = all(each.problem == "shadowed-seqs" and each.seq in slices for each in others)
    return Cure(
        edit,
        changes,
        header,
        first_seq=touched[0],
        old_seq=lambda seq: bisect_left(range(seq), seq, key=seq_map.new_seq),
        needs_check=bool(seq_map.moved) or not is_all_settled,
    )


def _describe(answer: results.MissingResult, *, is_hidden: bool) -> Change:
    call, seq = answer.call, answer.step.results_before_seq
    if call.late_result:
        what = f"Move the result of {quoted(call.id)} from seq {call.late_result.seq} into its step"
        if answer.adds_call:
            what += ", after a tool/call made from the call's block"
        elif call.call_seq is None:
            what += f", in the exact form of {results.NOT_STARTED.code}"
        if answer.is_reworded:
            what += ". Its own words are set aside"
        elif is_hidden:
            what += ". A compaction hides that step, so the result is set aside"
        return Change("move-result", seq, f"{what}.", call.id, is_hidden or answer.is_reworded)
    outcome = results.NOT_STARTED if call.call_seq is None else results.OUTCOME_UNKNOWN
    return Change("insert-result", seq, f"Answer {quoted(call.id)} with {outcome.code}.", call.id)


def _lines_at(log: LogText, seqs: Collection[int]) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    blocks = dropwhile(lambda block: ends_before(min(seqs), block), log.blocks())
    lines = chain.from_iterable(map(split_lines, blocks))
    while len(found) < len(seqs):
        if (seq := row_seq(line := next(lines))) in seqs:
            found[seq] = line
    return found
