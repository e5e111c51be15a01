"""Bounds on input, far above real use: the largest reported log is 179 MB."""

MIB = 2**20

MAX_HEADER_BYTES = MIB
# With these, a row can be read and repaired within 1 GiB. The longest reply that a model can give
# has 384,000 chunks, which are two values each.
MAX_ROW_BYTES = 128 * MIB
MAX_ROW_VALUES = 3_000_000
MAX_ROW_CONTAINERS = 500_000
MAX_PLAIN_BYTES = 16_384 * MIB
# Real logs expand 2 to 30 times. Past the allowance, a larger ratio marks a decompression bomb.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE_BYTES = 512 * MIB
MAX_BLANK_BYTES = 16 * MIB  # Of empty rows in succession.
MAX_ZIP_DIRECTORY_BYTES = 16 * MIB  # About 100,000 files.
MAX_ZIPPED_ZSTD_BYTES = 256 * MIB  # Such a log is held in memory.


def max_plain_bytes(file_bytes: int) -> int:
    return min(MAX_PLAIN_BYTES, max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION * file_bytes))


def past(what: str, limit_bytes: int) -> str:
    return f"{what} the limit of {limit_bytes // MIB:,} MiB"
