from dshlab.log.events import CHUNK_KINDS, Row


def without_chunks(rows: list[Row]) -> list[Row]:
    return [row for row in rows if type(row) not in CHUNK_KINDS]
