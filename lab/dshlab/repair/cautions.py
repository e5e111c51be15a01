"""What a repair cannot see to by itself."""

from collections.abc import Iterator

from dshlab.diagnosis.findings import quoted
from dshlab.diagnosis.rules import NEWEST_RELEASE
from dshlab.log.formats import FORMATS
from dshlab.log.stores import store_in
from dshlab.repair.curing import Patient
from dshlab.repair.places import homes_of
from dshlab.repair.renumbering import KNOWN_PLUGIN_TYPES

_UNFAMILIAR_FIELD = (
    "An unfamiliar field or value is left alone, as a newer DSH may have written it. "
    f"Only if you must go back to the older DSH {NEWEST_RELEASE}, repair this log alone "
    f"with --release {NEWEST_RELEASE}."
)
_UNFAMILIAR_EVENT = (
    "An event of an unfamiliar type is left alone, as a newer DSH may have written it. "
    "If a plugin did, and the session does not open, add --mark-ignorable."
)
BEFORE_AN_UPGRADE = (
    f"Release {NEWEST_RELEASE} would still refuse the log. Before you upgrade, repair it "
    f"with --release {NEWEST_RELEASE}."
)
OPTIONS_FOR = {
    _UNFAMILIAR_FIELD: f"--release {NEWEST_RELEASE}",
    _UNFAMILIAR_EVENT: "--mark-ignorable",
    BEFORE_AN_UPGRADE: f"--release {NEWEST_RELEASE}",
}


def cautions(patient: Patient) -> Iterator[str]:
    reader = patient.original.reader
    log, version = reader.path, reader.header.version
    for later in (each.file_name for each in FORMATS.values() if each.version > version):
        if log.name == reader.header.format.file_name and log.with_name(later).exists():
            yield f"The session was migrated: newer releases read {later}, and not this file."
    if any(store_in(home / "sessions") for home in homes_of(log)):
        yield "This home has a SQLite store. If the session is in it, DSH ignores this file."
    if any(found.code == "unknown-field" for found in patient.left):
        yield _UNFAMILIAR_FIELD
    if any(found.code == "unknown-event" for found in patient.left):
        yield _UNFAMILIAR_EVENT
    elif version < max(FORMATS) and patient.is_refused_by(NEWEST_RELEASE):
        yield BEFORE_AN_UPGRADE
    if patient.renumbered_from is None:
        return
    for name, last_seq in patient.original.last_seq_of_unknown.items():
        if last_seq >= patient.renumbered_from and name not in KNOWN_PLUGIN_TYPES:
            yield (
                f"The plugin event {quoted(name)} may refer to other events. Of its fields, only "
                "`messageSeqs` is renumbered."
            )
    for cache in (home / "storages/session_projcache.json" for home in homes_of(log)):
        if cache.exists():
            yield (
                f"Early releases cache all sessions' figures in one file, {cache}, which is left "
                "alone. Delete it if a session's context figures look out of date."
            )
