"""Payload bytes to a frame, and a frame to a small picture for people."""

import binascii
import codecs
import io
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from PIL import (
    BmpImagePlugin,
    Image,
    ImageDraw,
    ImageOps,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from edge_agent.config.sensor import Sensor
from edge_agent.errors import InputError
from edge_agent.readings import Box, Payload, Size, StreamFrame
from edge_agent.vision import arrays, limits
from edge_agent.vision.arrays import Floats

MAX_FRAME_BYTES = 16 << 20
MAX_JPEG_PIXELS = 36_000_000  # 8K video. A baseline JPEG is scaled down as it is decoded; the others are held whole
MAX_PIXELS = 16_000_000
MAX_THERMAL_PIXELS = 4_000_000
MAX_JPEG_SCANS = 100  # each scan of a progressive JPEG is a pass over the whole picture
MAX_PREVIEWS = 8
DRAFT_SIZE = (224, 128)  # lets 1080p be decoded at an eighth of its size
PREVIEW_SIZE = (640, 480)
BOX_COLOUR = (0, 255, 255)  # unlike any flame, smoke or thermal palette

_READERS: dict[tuple[bytes, ...], Any] = {
    (b"\xff\xd8\xff",): JpegImagePlugin.JpegImageFile,
    (b"\x89PNG",): PngImagePlugin.PngImageFile,
    (b"II*\0", b"MM\0*"): TiffImagePlugin.TiffImageFile,
    (b"RIFF",): WebPImagePlugin.WebPImageFile,
    (b"BM",): BmpImagePlugin.BmpImageFile,
}
_BASE64 = re.compile(rb"\s*(?:data:[^,]{0,100},|(?=[A-Za-z0-9+/]{40}))")
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1f]")
_BARE_NAN = re.compile(rb"NaN(?=[,\]])")
_EXIF = b"Exif\0\0"
_IRON = ((0, 60, 190, 250, 255), (0, 0, 30, 150, 255), (10, 140, 110, 0, 220))
_NO_CHUNKS = "Frames sent in chunks cannot be read: publish each as one message"


@dataclass(frozen=True, slots=True)
class RgbFrame:
    shape: tuple[int, int]  # height and width as sent
    image: Image.Image  # RGB, and perhaps smaller than that


@dataclass(frozen=True, slots=True)
class ThermalFrame:
    values: Floats  # all finite; in °C if radiometric
    radiometric: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]


Frame = RgbFrame | ThermalFrame


def decode_frame(
    payload: Payload, sensor: Sensor, at_least: Size = DRAFT_SIZE, squeezed_to: Size | None = None
) -> Frame:
    """Read one payload, or raise InputError. A colour picture is made no larger than `at_least` needs.

    A caller that will resize it anyway says so in `squeezed_to`, since a stream's frame can get there in one step.
    """
    if isinstance(payload, StreamFrame):
        if sensor.kind == "ir":
            return _from_thermal_image(payload.image(), sensor)
        return RgbFrame(payload.shape(), payload.image(squeezed_to))
    if len(payload) > MAX_FRAME_BYTES:
        raise InputError(f"the frame is larger than the limit of {MAX_FRAME_BYTES >> 20} MiB")
    if not payload:
        raise InputError("the frame is empty")
    if sensor.kind == "ir" and _may_be_packed(payload) and (values := arrays.from_packed(payload, sensor)) is not None:
        return _from_array(values, sensor)
    if not _is_text(payload):
        return _from_image(payload, sensor, at_least)
    payload = payload.removeprefix(codecs.BOM_UTF8)
    content = _json_content(payload) if payload.lstrip()[:1] in (b"{", b"[", b'"') else payload
    if isinstance(content, bytes) and (start := _BASE64.match(content)):
        try:
            binary = binascii.a2b_base64(content[start.end() :] + b"==")
        except binascii.Error:
            raise InputError(f"the base64 text is cut short. {_NO_CHUNKS}") from None
        if _is_text(binary):
            raise InputError("the base64 text holds no picture")
        return decode_frame(binary, sensor, at_least)
    if sensor.kind != "ir":
        raise InputError(f"not a picture: send JPEG or PNG, raw, as base64 or as a data URI. {_NO_CHUNKS}")
    if isinstance(content, bytes):
        return _from_array(arrays.from_csv(_within_text_limit(content).decode(errors="replace"), sensor), sensor)
    return _from_array(arrays.from_lists(content, sensor), sensor)


def preview(payload: Payload, sensor: Sensor, box: Box | None = None) -> bytes:
    """A small JPEG for people, with thermal frames in false colour and `box` drawn on. May raise InputError."""
    frame = decode_frame(payload, sensor, PREVIEW_SIZE)
    if isinstance(frame, RgbFrame):
        image = frame.image
        image.thumbnail(PREVIEW_SIZE)
    else:
        low, high = float(frame.values.min()), float(frame.values.max())
        span = max(high - low, 20 if frame.radiometric else 1e-6)  # an even room stays dark, not a blaze of noise
        image = Image.fromarray((255 * ((frame.values - low) / span) ** 0.7).astype(np.uint8))
        scale = min(side / own for side, own in zip(PREVIEW_SIZE, image.size, strict=True))
        image = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
        palette = [np.interp(np.linspace(0, 4, 256), range(5), channel) for channel in _IRON]
        image.putpalette(np.transpose(palette).astype(np.uint8).tobytes())
    image, file = image.convert("RGB"), io.BytesIO()
    if box:
        _draw_box(image, box)
    image.save(file, "JPEG", quality=80)
    return file.getvalue()


def _draw_box(image: Image.Image, box: Box) -> None:
    """Just outside the box, so that a small flame stays visible. The black edge shows on any background."""
    draw, thick = ImageDraw.Draw(image), max(image.width // 200, 2)
    for colour, margin, width in (("black", 2 * thick + 1, thick + 2), (BOX_COLOUR, 2 * thick, thick)):
        corners = np.multiply(box, image.size * 2) + margin * np.array([-1, -1, 1, 1])
        draw.rectangle(corners.clip(0, np.array(image.size * 2) - 1).tolist(), outline=colour, width=width)


def read_frame_file(path: Path) -> bytes:
    """A file as a payload, read only as far as is needed to tell that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_FRAME_BYTES + 1)
    except OSError as error:
        raise InputError(str(error.strerror)) from None


def may_be_video(payload: bytes) -> bool:
    """True for a file's start that is neither text nor one picture's."""
    if payload.startswith(b"\xff\xd8"):  # a photograph may hold a few previews, and Motion JPEG is pictures end to end
        return payload.count(b"\xff\xd9\xff\xd8") > MAX_PREVIEWS
    if payload.startswith(b"RIFF"):
        return payload[8:12] != b"WEBP"
    return not (payload.startswith(tuple(chain(*_READERS))) or _is_text(payload))


def _is_text(payload: bytes) -> bool:
    return not payload.startswith(b"\xff") and not _CONTROL_BYTE.search(payload, 0, 4096)


def _may_be_packed(payload: bytes) -> bool:
    """Packed pixels may spell anything, but where an even scene happens to spell text, its top bytes hardly vary."""
    if _is_text(payload):
        top_bytes = set(payload[3:4096:4])
        return len(top_bytes) <= 4 and top_bytes.isdisjoint(b"0123456789,; ")
    return not payload.startswith((b"\xff\xd8\xff\xe0", b"\xff\xd8\xff\xe1", b"\xff\xd8\xff\xdb", b"\x89PNG"))


def _within_text_limit(text: bytes) -> bytes:
    if len(text) > arrays.MAX_TEXT_BYTES:
        raise InputError(f"a frame in JSON or CSV may have at most {arrays.MAX_TEXT_BYTES >> 20} MiB")
    return text


def _json_content(payload: bytes) -> object:
    """The list, or the text as bytes, that a JSON payload holds."""
    limits.check_json(_within_text_limit(payload))
    try:
        # Python's json module, which many thermal publishers use, writes a dead pixel as NaN.
        content = orjson.loads(_BARE_NAN.sub(b"null", payload))
    except orjson.JSONDecodeError as error:
        if payload.lstrip().startswith(b'"'):  # CSV with quoted cells
            return payload
        raise InputError(f"not valid JSON: {error.msg}") from None
    if isinstance(content, dict):
        raise InputError(f"a JSON object is no frame: set field to the key that holds one. {_NO_CHUNKS}")
    return content.encode() if isinstance(content, str) else content


def _from_array(values: Floats, sensor: Sensor) -> ThermalFrame:
    values = arrays.without_telemetry(values)
    return ThermalFrame(arrays.to_celsius(values, sensor.unit or "degC", sensor.level), radiometric=True)


def _from_image(payload: bytes, sensor: Sensor, at_least: Size) -> Frame:
    reader = next((reader for signatures, reader in _READERS.items() if payload.startswith(signatures)), None)
    if reader is None:
        packed = ", nor a packed frame of a known resolution" if sensor.kind == "ir" else ""
        raise InputError(f"{len(payload):,} bytes that are not the start of a JPEG or PNG{packed}. {_NO_CHUNKS}")
    if reader is TiffImagePlugin.TiffImageFile:
        limits.check_tiff(payload)
    elif (exif := payload.find(_EXIF)) >= 0:  # a JPEG's is parsed as it is opened
        limits.check_tags(payload[exif + len(_EXIF) :])
    try:
        image: Image.Image = reader(io.BytesIO(payload))
        _check_size(image, payload, sensor)
        shape = image.height, image.width
        if sensor.kind == "rgb":
            image.draft("RGB", at_least)
            image.load()
            limits.check_tags(image.info.get("exif", b"").removeprefix(_EXIF))
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I;16"):  # converting would clip it to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return RgbFrame(shape, image if image.mode == "RGB" else image.convert("RGB"))
        return _from_thermal_image(image, sensor)
    except InputError:
        raise
    except Exception as error:  # Pillow's readers share no narrower base
        raise InputError(f"the {reader.format} is corrupt or cut short ({str(error)[:60]}). {_NO_CHUNKS}") from None


def _from_thermal_image(image: Image.Image, sensor: Sensor) -> ThermalFrame:
    coloured = len(image.getbands()) > 1 or image.mode in ("P", "1")
    values = np.asarray(image.convert("L") if coloured else image, np.float32)
    if sensor.unit and coloured:
        raise InputError(f"a colour picture holds no temperatures in {sensor.unit}: leave out unit")
    if sensor.unit:
        return _from_array(values, sensor)
    if not (np.abs(values) < 1e12).all():
        raise InputError("the picture has pixels that are NaN, infinite or absurdly large")
    return ThermalFrame(arrays.without_telemetry(values), radiometric=False)


def _check_size(image: Image.Image, payload: bytes, sensor: Sensor) -> None:
    progressive = image.format == "JPEG" and image.info.get("progressive")
    scalable = image.format == "JPEG" and not progressive
    limit = MAX_THERMAL_PIXELS if sensor.kind == "ir" else MAX_JPEG_PIXELS if scalable else MAX_PIXELS
    if image.width * image.height > limit:
        raise InputError(f"the picture is {image.width}×{image.height}, and the limit is {limit // 10**6} megapixels")
    if progressive and payload.count(b"\xff\xda") > MAX_JPEG_SCANS:
        raise InputError(f"the JPEG has more than {MAX_JPEG_SCANS} scans")
