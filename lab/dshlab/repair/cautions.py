"""What a repair cannot see to by itself."""

from collections.abc import Iterator

from dshlab.log.diagnosis.findings import quoted
from dshlab.log.formats import FORMATS
from dshlab.repair.files import storages
from dshlab.repair.plan import Plan

_FIRST_LOCKED_FORMAT = 3


def cautions(plan: Plan) -> Iterator[str]:
    reader = plan.diagnosis.reader
    log, version = reader.path, reader.header.version
    if plan.changes and version < _FIRST_LOCKED_FORMAT:
        yield (
            "Releases that write this format take no lock, so nothing shows whether the harness "
            "has the session open. It must not: it would go on writing from the old log."
        )
    for later in (each.file_name for each in FORMATS.values() if each.version > version):
        if log.name == reader.header.format.file_name and log.with_name(later).exists():
            yield f"The session was migrated: newer releases read {later}, and not this file."
    if plan.diagnosis.compatibility.unknown_seqs and not plan.ignorable_seqs:
        yield "If your harness refuses the unknown events, --mark-ignorable lets it skip them."
    if not plan.inserts:
        return
    for name, last_seq in plan.diagnosis.compatibility.last_seq_of_unknown.items():
        if last_seq >= min(plan.inserts):
            yield f"Of the plugin event {quoted(name)}, only `messageSeqs` is renumbered."
    for cache in (folder / "session_projcache.json" for folder in storages(log)):
        if cache.exists():
            yield (
                f"Early releases cache all sessions' figures in one file, {cache}, which is left "
                "alone. Delete it if this session's context figures look stale."
            )
