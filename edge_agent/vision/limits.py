"""Refuses payloads that are small on the wire and huge in memory, before a parser or a decoder sees them."""

import struct

from edge_agent.errors import InputError

MAX_VALUES = 800_000  # a thermal frame of 1024×768. Each value costs about 50 bytes once it is parsed
MAX_TIFF_NUMBERS = 50_000
SMALL_TILE_PIXELS = 1024 * 1024

# What each mark of JSON costs, in values.
_JSON_COSTS = {b",": 1, b'"': 0.5, b":": 4, b"[": 3, b"{": 4}
# One character beyond 16 bits makes Python hold all of its string at four bytes a character.
_WIDE_CHARACTERS = (b"\xf0", b"\xf1", b"\xf2", b"\xf3", b"\xf4", b"\\ud", b"\\uD")

_TYPE_BYTES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8, 17: 8, 18: 8}  # the others have 1
_WIDTH, _HEIGHT, _TILE_WIDTH, _TILE_HEIGHT, _TILE_DEPTH = 256, 257, 322, 323, 32998
_SIZE_TAGS = (_WIDTH, _HEIGHT, _TILE_WIDTH, _TILE_HEIGHT, _TILE_DEPTH)
_DIRECTORY_TAGS = (34665, 34853, 40965)  # Exif, GPS and interoperability

_Tag = tuple[int, int, int, int]  # its number, its type, its count, and its value or the offset of its values


def check_json(payload: bytes) -> None:
    cost = sum(payload.count(mark) * each for mark, each in _JSON_COSTS.items())
    if any(mark in payload for mark in _WIDE_CHARACTERS):
        cost += len(payload) / 10
    if cost > MAX_VALUES:
        raise InputError(f"the JSON holds more than a frame's limit of {MAX_VALUES:,} values")


def check_tiff(tiff: bytes) -> None:
    """A decoder holds a whole tile, however small the picture is."""
    sizes: dict[int, int] = {}
    for tag, kind, count, value in check_tags(tiff):
        if tag in _SIZE_TAGS:
            # Pillow and libtiff would not agree on which of two sizes counts.
            if tag in sizes or count != 1 or kind not in (3, 4):
                raise InputError("the TIFF does not state its size plainly")
            sizes[tag] = value
    width, height = sizes.get(_WIDTH, 0), sizes.get(_HEIGHT, 0)
    across, down = sizes.get(_TILE_WIDTH, width), sizes.get(_TILE_HEIGHT, height)
    if across * down * sizes.get(_TILE_DEPTH, 1) > max(SMALL_TILE_PIXELS, (width + 15) * (height + 15)):
        raise InputError(f"the TIFF is {width}×{height}, and its tiles of {across}×{down} are far larger than that")


def check_tags(tiff: bytes) -> list[_Tag]:
    """The first directory of a TIFF or of Exif data. Each tag's data is copied, and many may point at the same."""
    order = "<" if tiff.startswith(b"II") else ">"
    first = _directory(tiff, order, int.from_bytes(tiff[4:8], "little" if order == "<" else "big"))
    tags, size, numbers, directories = list(first), 0, 0, 0
    for tag, kind, count, value in tags:
        if (length := count * _TYPE_BYTES.get(kind, 1)) <= len(tiff):
            size += length
            numbers += count if kind in _TYPE_BYTES else 1
        if size > len(tiff) + (1 << 20) or numbers > MAX_TIFF_NUMBERS:
            raise InputError("the picture's tags hold more data than a camera writes")
        if tag in _DIRECTORY_TAGS and (directories := directories + 1) <= 2 * len(_DIRECTORY_TAGS):
            tags += _directory(tiff, order, value)
    return first


def _directory(tiff: bytes, order: str, offset: int) -> list[_Tag]:
    if offset + 2 > len(tiff):
        return []
    entries = min(struct.unpack_from(f"{order}H", tiff, offset)[0], (len(tiff) - offset - 2) // 12)
    return [
        (tag, kind, count, struct.unpack_from(order + ("H" if kind == 3 else "I"), value)[0])
        for tag, kind, count, value in struct.iter_unpack(f"{order}HHI4s", tiff[offset + 2 : offset + 2 + 12 * entries])
    ]
