"""Frames of a video. They are decoded only when they are looked at, so one that is dropped has cost nothing."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import av
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from PIL import Image

from edge_agent.errors import InputError
from edge_agent.readings import Payload, Size, StreamFrame

WIDEST = 960  # pixels: a flame of 1% of the width is still ten across
MAX_PIXELS = 36_000_000  # 8K
JPEG_QUALITY = 90
MOST_HELD = 1500  # packets: a minute of most streams


class Picture(StreamFrame):
    """`decode` gives PyAV's frame, or None. `packed` is the same picture in `size` bytes, if there is such a form."""

    def __init__(self, decode: Callable[[], Any], packed: "Picture | None" = None, size: int = 0) -> None:
        self._decode, self._packed, self._size = decode, packed, size
        self.is_key = packed is not None

    def shape(self) -> tuple[int, int]:
        frame = self._frame()
        return frame.height, frame.width

    def image(self, size: Size | None = None) -> Image.Image:
        frame = self._frame()
        if size is None:
            width = min(frame.width, WIDEST)
            size = width, max(round(frame.height * width / frame.width), 1)
        elif frame.rotation % 180:
            size = size[::-1]
        # Planar, since FFmpeg scales to that twice as fast, and with each pixel's own colour.
        scaled: Any = VideoReformatter().reformat(frame, *size, "gbrp", interpolation="AREA", threads=1)
        green, blue, red = (Image.frombuffer("L", size, p, "raw", "L", p.line_size, 1) for p in scaled.planes)
        image = Image.merge("RGB", (red, green, blue))
        return image.rotate(frame.rotation, expand=True) if frame.rotation else image  # smoke must rise

    def kept(self) -> Payload:
        return bytes(self) if self._packed is None else self._packed

    def __bytes__(self) -> bytes:
        self.image().save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        return file.getvalue()

    def __len__(self) -> int:
        return self._size

    def _frame(self) -> Any:
        if (frame := self._decode()) is None:
            raise InputError("the stream's frame cannot be decoded")
        return frame


def decoded(decoder: Any, packets: Iterable[Any]) -> Iterator[Any]:
    for packet in packets:
        try:
            yield from decoder.decode(packet)
        except av.error.FFmpegError:  # cameras and recorders write a bad packet now and then
            continue


class StreamPictures:
    """Takes a stream's packets in one thread, and gives pictures that another may decode, one at a time and in order.

    A key frame is decoded by itself. Any other needs all the packets since the last key frame, so those are held.
    """

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._codec, self._announced = codec, extradata or b""
        self._new_decoder = partial(_decoder, codec, self._announced)
        self._group: tuple[deque[Any], Callable[[], Any]] | None = None  # packets not yet decoded, and their decoder
        self._keys_stand_alone = True  # not so where a camera renews its picture strip by strip
        self._begins_group = False

    def add(self, packet: Any) -> int:
        """Returns how many packets wait to be decoded, which is none before the first key frame. Raises OSError."""
        self._begins_group = packet.is_keyframe and self._keys_stand_alone
        if self._begins_group:
            if parameters := _parameter_sets(self._codec, packet):
                self._new_decoder = partial(_decoder, self._codec, self._announced + parameters)
            self._group = deque(), cache(self._new_decoder)
        if self._group is None:
            return 0
        self._group[0].append(packet)
        if (held := len(self._group[0])) > MOST_HELD:
            raise ConnectionError("its frames come faster than they are decoded: shorten its key-frame interval")
        return held

    def picture(self, packet: Any) -> Picture:
        """Of the packet that was added last."""
        assert self._group
        decode_key = partial(self._decode_key, self._new_decoder)
        packed = Picture(partial(decode_key, packet), size=packet.size) if self._begins_group else None
        return Picture(cache(partial(self._decode_up_to, packet, *self._group, decode_key)), packed, packet.size)

    def _decode_key(self, new_decoder: Callable[[], Any], packet: Any) -> Any:
        frame = next(decoded(new_decoder(), (packet, None)), None)  # None brings out what a decoder holds back
        if frame is None:
            self._keys_stand_alone = False
        return frame

    def _decode_up_to(
        self, last: Any, packets: deque[Any], decoder: Callable[[], Any], decode_key: Callable[[Any], Any]
    ) -> Any:
        """The newest frame that comes out. A decoder that reorders holds a few back."""
        frame, key = None, packets[0] if packets[0].is_keyframe else None
        for frame in decoded(decoder(), (packets.popleft() for _ in range(packets.index(last) + 1))):
            if frame.key_frame and frame.pict_type == PictureType.I:
                self._keys_stand_alone = True
        return decode_key(key) if frame is None and key else frame


def _decoder(codec: str, extradata: bytes) -> Any:
    decoder = av.CodecContext.create(codec, "r")
    decoder.extradata, decoder.thread_count = extradata or None, 1
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    return decoder


def _parameter_sets(codec: str, key: Any) -> bytes:
    """The picture's size and coding, if the key frame states them. A camera may do so only when they change."""
    try:
        found = av.BitStreamFilterContext("extract_extradata", codec).filter(av.Packet(bytes(key)))
    except av.error.FFmpegError:  # the packet is damaged, or the codec has none
        return b""
    return b"".join(bytes(packet.get_sidedata("new_extradata")) for packet in found)
