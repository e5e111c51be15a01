"""The rules between events: who applies each, its finding code, and what to tell the user."""

from collections.abc import Callable

import msgspec

# Given the log's format and the one that a release writes, whether that release applies a rule.
Scope = Callable[[int, int], bool]


def every_release(_version: int, _reader: int) -> bool:
    return True


def migrations(version: int, reader: int) -> bool:
    return version < reader


def strict_releases(version: int, reader: int) -> bool:
    """0.1.2rc1 and 0.1.5rc1 take the order of events in their own format on trust."""
    return version < reader or reader >= 4


class Rule(msgspec.Struct, frozen=True):
    code: str
    scope: Scope
    sentence: str


def _rules(code: str, scope: Scope, **sentences: str) -> dict[str, Rule]:
    return {
        name.replace("_", "-"): Rule(code, scope, sentence) for name, sentence in sentences.items()
    }


_BY_HAND = "This happens when events are added by hand and only `seq` is renumbered."

RULES = {
    **_rules(
        "turn-order",
        strict_releases,
        turn_number="A turn does not have the next number, so a number is repeated or skipped.",
        step_number="A step does not have the next number of its turn.",
        turn_left_open="A turn starts before the previous turn has ended.",
        end_without_turn="A `turn/end` does not match the open turn.",
    ),
    **_rules(
        "turn-order",
        lambda version, reader: version >= 4 or (version, reader) == (2, 3),
        turn_restarted="A new prompt starts a turn before the previous turn has ended.",
    ),
    **_rules(
        "bad-nesting",
        strict_releases,
        step_left_open="A step is still open when the next step starts or its turn ends. "
        "The token meter fails on that, so compaction cannot work.",
        end_without_step="A `step/end` does not match the open step. "
        "The token meter fails on that, so compaction cannot work.",
        outside_step="One {type} event is not inside the step that it names.",
        outside_turn="One {type} event is not inside a turn.",
        late_system_message="A system message comes after other messages, and none came first.",
    ),
    **_rules(
        "bad-nesting",
        migrations,
        before_first_step="A message comes before the first step of the session.",
        prompt_outside_step="The system prompt changes outside a step.",
        cut_inside_reply="The history that this fork copied ends in the middle of a reply.",
    ),
    **_rules(
        "rewind-marker",
        lambda version, reader: reader > 0,
        rewind="An assistant message replaces earlier messages, as rewind plugins write it.",
    ),
    **_rules(
        "dangling-tool-call",
        strict_releases,
        call_unanswered="A step ends before each of its tool calls has a result.",
    ),
    **_rules(
        "duplicate-call-id",
        strict_releases,
        call_id_repeated="Two tool calls in one step have the same id, so their results cannot be "
        "told apart. The model's API rejects every later request.",
    ),
    **_rules(
        "orphan-result",
        strict_releases,
        result_without_call="A tool result answers no waiting call: the model never made the call, "
        "or it already has a result. The model's API rejects that.",
    ),
    **_rules(
        "call-mismatch",
        strict_releases,
        call_differs="A `tool/call` event does not match one waiting call of the model.",
        result_before_call="A tool result has no `tool/call` event before it.",
        dispatch_differs="One {type} event does not match the nested tool call that it names.",
    ),
    **_rules(
        "reply-mismatch",
        migrations,
        reply_differs="An assistant message differs from the chunks in which it was streamed.",
    ),
    **_rules(
        "stale-reference",
        every_release,
        not_on_surface="One {type} event replaces messages that the model no longer sees. "
        + _BY_HAND,
        malformed_citation="One {type} event has a `sourceEventSeqs` that is no list of seqs.",
        bad_citation="One {type} event cites seqs that are repeated or not earlier. " + _BY_HAND,
        uncited_node="One {type} event does not cite every message that it replaces. " + _BY_HAND,
        replaces_system="One {type} event replaces the system message.",
        result_rewritten="A tool result replaces another, and changes more than its content.",
        other_range="A replacement and the compaction before it name different ranges. " + _BY_HAND,
        unknown_tool="A developer message adds a tool that its request header does not define.",
    ),
    **_rules(
        "stale-reference",
        migrations,
        not_its_chunks="An assistant message cites events that are not its own chunks. " + _BY_HAND,
        cites_chunk="One {type} event cites a streamed chunk. " + _BY_HAND,
    ),
    **_rules(
        "stale-reference",
        strict_releases,
        shadowed_seqs="One {type} event does not list exactly the messages that it hides. "
        + _BY_HAND,
        title_source="One {type} event does not cite the user's earlier messages. " + _BY_HAND,
        command_source="A `command/done` cites an event that cannot be its outcome. " + _BY_HAND,
    ),
    **_rules(
        "event-order",
        strict_releases,
        compaction_order="One {type} event does not fit the compaction that is open.",
        turn_in_compaction="A turn starts or ends while a compaction is open.",
        command_order="A command is started twice, or ends without having started.",
        retry_order="One {type} event does not follow from the request and the retries before it.",
        wrong_delivery="An upload marker names another session, a later event or a later format.",
        child_repeated="The same subagent is listed twice.",
    ),
    **_rules(
        "event-order",
        every_release,
        inbox_order="A change to the queue of prompts does not fit what the queue holds.",
    ),
    **_rules(
        "bad-field",
        lambda version, reader: reader >= 4,
        end_without_reason="A turn of this subagent ends with no reason.",
    ),
    **_rules(
        "bad-field",
        lambda version, reader: reader == 0,
        open_turn_misnumbered="The last turn is open, and its number is too wrong to close it.",
    ),
    **_rules(
        "bad-field",
        lambda version, reader: reader == version == 3,
        open_without_number="The last turn or step is open, and has no number to close it with.",
    ),
    **_rules(
        "bad-header",
        every_release,
        header_not_json="The header holds a value that is not JSON, such as NaN.",
        fork_cut="The header and the events disagree about the history that a fork copied.",
    ),
}
