"""Who waits for a server, from one run whose requests are refused and one where they are held."""

from dshlab.recorder.trace import REQUESTS, Wait

_AWAITED_FROM_MS = 200
_UNSEEN_WAIT_FROM_MS = 1000


def time_held(refused: Wait | None, held: Wait, askers: set[str]) -> dict[str, float]:
    """For each of the `askers` that DSH waited for in the second run: for how long."""

    def waiting_ms(wait: Wait | None, key: str) -> float:
        share = wait.share(key) if wait else None
        return share.wait_ms if share else 0

    seen = {
        share.key: share.charged_ms
        for share in held.shares
        if share.key in askers
        if share.wait_ms - waiting_ms(refused, share.key) >= _AWAITED_FROM_MS
    }
    if seen or refused is None:
        return seen
    # The waiting may hide inside stock code that a plugin wraps.
    then_ms, now_ms = (max(w.ms, w.total_ms or 0) - w.busy_ms for w in (refused, held))
    longer_ms = now_ms - then_ms
    is_longer = longer_ms >= max(_UNSEEN_WAIT_FROM_MS, then_ms)
    return dict.fromkeys(sorted(askers & held.asked_for(*REQUESTS)) if is_longer else (), longer_ms)
