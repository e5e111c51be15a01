"""The mock model must reject what a real endpoint does, or a poisoned log would look healthy."""

import json

import pytest

from dshlab.harness import MockModel, Reply

USER = {"role": "user", "content": "hello"}


def chat(calls, results):
    return [
        {"role": "assistant", "tool_calls": [{"id": call} for call in calls]},
        *({"role": "tool", "tool_call_id": result} for result in results),
    ]


def messages(calls, results):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call} for call in calls]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": r} for r in results]},
    ]


def ask(model, history, path="/chat/completions"):
    return model.answer(path, {}, json.dumps({"messages": history}).encode())


@pytest.mark.parametrize(
    ("path", "step"), [("/chat/completions", chat), ("/v1/messages", messages)]
)
def test_every_call_needs_exactly_one_result_at_once(path, step):
    def status(*history):
        return ask(MockModel(), [USER, *history], path)[0]

    assert status(*step("ab", "ba"), USER) == 200
    assert status(*step("a", "a"), *step("a", "a")) == 200  # An id may return in a later step.
    for calls, results in [("ab", "a"), ("a", ""), ("a", "ab"), ("a", "aa"), ("aa", "aa")]:
        assert status(*step(calls, results)) == 400
        assert status(*step(calls, results), USER) == 400
    call, result = step("a", "a")
    assert status(call, USER, result) == 400


def test_a_summary_or_a_rejection_uses_no_scripted_reply():
    model = MockModel()
    model.script(Reply("scripted", delta_chars=99))
    summarise = {"role": "user", "content": "You are now acting as a compaction engine."}
    assert b"Summ" in ask(model, [summarise])[1]
    assert ask(model, chat("a", ""))[0] == 400
    assert b"scripted" in ask(model, [USER])[1]
    assert b"scripted" not in ask(model, [USER])[1]
    assert [request.is_summary for request in model.requests] == [True, False, False, False]
