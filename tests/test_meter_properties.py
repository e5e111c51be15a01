"""The meter against a slow reading of its rules, on sessions drawn at random."""

import json
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from dshlab import LogReader, TokenMeter, measure_log
from dshlab.log.formats import FORMATS
from handmade import Handmade

WORDS = st.text('ab \n"\\é字🙂\u2028\ud83d', max_size=12)
BLOCKS = st.lists(
    st.fixed_dictionaries({"type": st.sampled_from(["text", "reasoning"]), "text": WORDS})
    | st.fixed_dictionaries({"type": st.just("tool-call"), "name": WORDS, "arguments": WORDS})
    | st.fixed_dictionaries({"type": st.just("note"), "of": st.lists(WORDS | st.integers(0, 99))}),
    max_size=3,
)
RANGES = st.tuples(st.integers(0, 99), st.integers(0, 3))
MOVES = st.lists(st.tuples(st.sampled_from(["user", "reply", "replace"]), BLOCKS, RANGES))


def tokens(words):
    return math.ceil(len(words.encode("utf-16-le", "surrogatepass")) / 8)


def block_price(block):
    if block["type"] == "tool-call":
        return tokens(block["name"]) + tokens(block["arguments"]) + 4
    if block["type"] == "note":
        spelled = json.dumps(block, ensure_ascii=False, separators=",:")
        return tokens(spelled.encode("utf-8", "backslashreplace").decode()) + 4
    return tokens(block["text"]) + 4


@settings(max_examples=100)
@given(st.sampled_from(list(FORMATS)), MOVES)
def test_each_node_has_the_price_and_place_that_the_rules_give(tmp_path_factory, version, moves):
    session, nodes = Handmade(version), []
    session.start_turn()
    session.add("step/start", session.step)
    for move, blocks, (start, more) in moves:
        price = sum(map(block_price, blocks)) + 4
        if move == "reply":
            nodes.append((session.reply(*blocks), price if blocks else 0))
        elif move == "user" or not nodes:
            nodes.append((session.user(*blocks), price))
        else:
            span = slice(start % len(nodes), start % len(nodes) + more + 1)
            ends = nodes[span][0][0], nodes[span][-1][0]
            nodes[span] = [(session.user(*blocks), price)]
            keys = FORMATS[version].replace_keys
            session.rows[-1]["surfaceOp"] = {"op": "replace", **dict(zip(keys, ends, strict=True))}
    log = session.write(tmp_path_factory.getbasetemp() / "priced.zstd")
    meter = TokenMeter(version)
    meter.fold(LogReader(log).load())
    assert meter.nodes() == nodes
    measured = measure_log(log)
    assert measured.surface_tokens == sum(price for _, price in nodes)
    assert (measured.node_count, measured.log_revision) == (len(nodes), len(session.rows))
