"""Notice that a set's files were saved again while a command was reading them."""

from dataclasses import dataclass

from nli_dist.data.sources import Source
from nli_dist.errors import InputError


@dataclass(frozen=True)
class Stamp:
    """The size and modification time that each of a set's files had at one moment."""

    files: tuple[tuple[int | None, int | None], ...]

    @staticmethod
    def of(source: Source) -> "Stamp":
        found = source.files[0].filesystem.get_file_info([file.path for file in source.files]) if source.files else []
        return Stamp(tuple((info.size, info.mtime_ns) for info in found))

    def check(self, source: Source) -> None:
        if Stamp.of(source) != self:
            raise changed(source)


def changed(source: Source) -> InputError:
    return InputError(f"{source.spec} changed while it was being read. Run the command again once it is saved.")
