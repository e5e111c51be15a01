"""Images and files, against the real harness's meter."""

import hashlib
import random

import pytest

from dshlab import LogReader, TokenMeter, measure_log
from dshlab.harness import Harness
from handmade import ROUTE, Handmade, text

VISION = {0: "deepseek-v4-flash-vision-exp", 3: "deepseek-flash", 4: "deepseek-flash"}
SHAPES = [(1920, 1080), (1, 1), (8000, 20), (20, 8000), (800, 800), (4096, 4096), (9000, 300)]


def attachment(number, **fields):
    digest = hashlib.sha256(bytes(number)).hexdigest()
    return {"attachmentId": f"sha256:{digest}", "bytes": 10 ** (2 + number % 6), **fields}


def image(number, width, height):
    named = {"name": f'图 "{number}".png'} if number % 2 else {}
    kind = ("image/png", "image/webp", "image/jpeg")[number % 3]
    fields = attachment(number, mediaType=kind, width=width, height=height, **named)
    return {"type": "image", "attachment": fields}


def session_with(version, blocks, **route):
    session = Handmade(version)
    session.open_step()
    seqs = [session.user(text("Look."), block) for block in blocks]
    session.request_header(config={**ROUTE, **route})
    session.reply(text("Seen."), usage={"inputTokens": 10**6, "outputTokens": 5})
    if version >= 4:
        session.add("image/offload", {"targets": [{"seq": seqs[1], "imageIndexes": [0]}]})
    session.close_step()
    return session


@pytest.mark.harness
@pytest.mark.parametrize("version", VISION)
def test_every_node_is_priced_as_the_harness_prices_it(tmp_path, version):
    rng = random.Random(version)
    drawn = [(int(2 ** rng.uniform(0, 13)), int(2 ** rng.uniform(0, 13))) for _ in range(620)]
    blocks = [image(number, *size) for number, size in enumerate([*SHAPES, *drawn, *SHAPES])]
    if version >= 3:
        blocks += [
            {"type": "file", "attachment": attachment(n, name=f"表{'x' * n}.csv")} for n in range(4)
        ]
    log = session_with(version, blocks, model=VISION[version]).write(tmp_path / "log.zstd")
    with Harness() as harness:
        harness.resume(log)
        theirs = harness.measure()
        meter = TokenMeter(version, harness.home)
    meter.fold(LogReader(log).load())
    assert meter.nodes() == [(node["seq"], node["tokens"]) for node in theirs.raw["nodes"]]
    ours = meter.measure()
    assert (ours.surface_tokens, ours.total_tokens) == (theirs.surface_tokens, theirs.total_tokens)


def test_the_price_follows_the_model(tmp_path):
    def surface_tokens(**route):
        session = session_with(4, [image(0, 1920, 1080), image(2, 9, 9)], **route)
        return measure_log(session.write(tmp_path / "log.zstd")).surface_tokens

    text_only, unknown = surface_tokens(), surface_tokens(provider="another")
    assert text_only < unknown < 300
    assert 1_000 < surface_tokens(model=VISION[4]) - text_only < 1_200
