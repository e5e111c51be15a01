"""What differs between the format versions, as data."""

import msgspec

PROVIDERS = ("deepseek-official", "deepseek-account")
VISION_MODELS = {  # By the first format whose release lists them.
    0: ("deepseek-v4-flash-vision-exp",),
    3: ("deepseek-v4-flash-vision-exp", "deepseek-flash"),
    4: ("deepseek-flash",),
}


class Format(msgspec.Struct, frozen=True):
    version: int
    chunks_are_events: bool  # Else they sit in `data.stream` of their message.
    cut_in_header: bool  # `seedLength`; else an `inherited` marker ends a fork's copied events.
    system_on_surface: bool  # `system/message`; else `system` in the request header.
    replace_keys: tuple[str, str]
    tool_result_blocks: bool  # Else a result is a message with role `tool`.
    anchor_at_step_start: bool  # Where the meter takes the surface total that usage describes.

    @property
    def file_name(self) -> str:
        return f"session{f'.v{self.version}' if self.version else ''}.jsonl.zstd"


FORMATS = {
    version: Format(
        version,
        chunks_are_events=version <= 1,
        cut_in_header=version <= 1,
        system_on_surface=version >= 3,
        replace_keys=("startSeq", "endSeq") if version >= 3 else ("start", "end"),
        tool_result_blocks=version <= 3,
        anchor_at_step_start=version <= 2,
    )
    for version in range(5)
}
