"""Messages that fail every request. Each keeps all its words."""

from collections.abc import Iterator

from dshlab.diagnosis.messages import MessageFault, blocks_of, images_of, is_blank, message_of
from dshlab.log.formats import Format
from dshlab.log.rewriter import Event, by_rows, each_event
from dshlab.repair.cures import Cure
from dshlab.repair.outcome import Change
from dshlab.repair.renumbering import field_of, renumber_blocks, renumber_event, row_seq
from dshlab.repair.seq_map import Placement, SeqMap

_IMAGE_GONE = "[An image was here. Its file is lost.]"
_FILLERS = {"empty-result": "(no output)", "empty-message": "(empty message)"}
_CHANGES = {
    "missing-image": ("replace-image", "Put a short text in place of an image whose file is gone."),
    "text-after-call": ("reorder-reply", "Move a reply's text before its tool calls."),
    "empty-result": ("fill-message", "Give an empty result a short fixed text."),
    "empty-message": ("fill-message", "Give an empty message a short fixed text."),
}


def content_cure(faults: list[MessageFault], log_format: Format) -> Cure:
    by_seq = {fault.seq: fault for fault in faults if fault.problem in _CHANGES}

    def change(event: Event) -> Event | None:
        if event["type"] == "image/offload":  # It counts among the images that are left.
            for target in event["data"]["targets"]:
                gone = by_seq[target["seq"]].image_indexes if target["seq"] in by_seq else ()
                indexes = target["imageIndexes"]
                indexes[:] = [index - sum(each < index for each in gone) for index in indexes]
            return event
        if fault := by_seq.get(event.get("seq", -1)):
            _mend(event, fault)
            detach_from_stream(event, log_format)
        return fault and event

    changes = [
        Change(_CHANGES[fault.problem][0], seq, _CHANGES[fault.problem][1])
        for seq, fault in by_seq.items()
    ]
    edit = each_event(change, only=lambda line: row_seq(line) in by_seq or b"image/offload" in line)
    return Cure(by_rows(edit), changes, first_seq=min(by_seq, default=0))


def _mend(event: Event, fault: MessageFault) -> None:
    blocks = blocks_of(event)
    if fault.problem == "missing-image":
        for image in map(images_of(event).__getitem__, fault.image_indexes):
            image.clear()
            image.update(type="text", text=_IMAGE_GONE)
        return
    # An adapter's state has an entry for each block, which may hold the reasoning's signature.
    entries = field_of(field_of(message_of(event).get("source"), "replayState"), "blocks")
    is_parallel = isinstance(entries, list) and len(entries) == len(blocks)
    lists = [blocks, entries] if is_parallel else [blocks]
    if fault.problem == "text-after-call":
        order = sorted(range(len(blocks)), key=lambda at: blocks[at]["type"] == "tool-call")
        for each in lists:
            each[:] = [each[at] for at in order]
        return
    if not any(map(is_blank, blocks)):
        for each in lists:
            each.append({"type": "text"})
        blocks[-1]["text"] = ""
    next(filter(is_blank, blocks))["text"] = _FILLERS[fault.problem]


def detach_from_stream(event: Event, log_format: Format) -> None:
    """A migration refuses a reply that differs from the chunks that it cites or holds."""
    if event["type"] != "assistant/message":
        return
    if log_format.chunks_are_events:
        event["sourceEventSeqs"] = []
    elif log_format.version < 4:
        event["data"]["stream"] = []


def order_cure(faults: list[MessageFault], version: int) -> Cure:
    """A message inside a call goes behind the last result of its step."""
    inside = [fault for fault in faults if fault.problem == "inside-call"]
    seq_map = SeqMap([Placement(fault.belongs_before_seq, fault.seq) for fault in inside])
    last_results = {fault.belongs_before_seq - 1 for fault in inside}
    held: list[Event] = []

    def rewritten(event: Event) -> Iterator[Event]:
        seq = event["seq"]
        renumber_event(event, seq_map.new_seq, version)
        if seq in seq_map.moved:
            held.append(event)
            return
        yield event
        yield from held
        held.clear()

    def edit(blocks: Iterator[bytes]) -> Iterator[bytes]:
        rewriters = dict.fromkeys([*seq_map.moved, *last_results], rewritten)
        return renumber_blocks(blocks, seq_map.new_seq, version, rewriters)

    what = "Move a message from between a tool call and its result to after the results."
    changes = [Change("move-message", fault.seq, what) for fault in inside]
    shifted = (seq for fault in inside for seq in range(fault.seq, fault.belongs_before_seq))
    old_seqs = {seq_map.new_seq(seq): seq for seq in shifted}
    return Cure(edit, changes, first_seq=inside[0].seq, old_seq=lambda seq: old_seqs.get(seq, seq))
