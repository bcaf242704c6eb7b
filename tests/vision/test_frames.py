import base64
import io
import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from vision.feeds import camera, encoded, sensor, warm_room

from edge_agent.errors import InputError
from edge_agent.evaluation.simulation.frames import rgb_frame, thermal_frame
from edge_agent.readings import FrameScore, Invalid
from edge_agent.vision.frames import MAX_FRAME_BYTES, decode_frame, preview

JPEG = rgb_frame(0, 1)
CELSIUS = np.arange(768, dtype="<f4").reshape(24, 32) / 4 - 5
KELVIN = CELSIUS.astype(float) + 273.15


def as_csv(separator=",", newline="\n", decimal="."):
    return newline.join(separator.join(str(cell).replace(".", decimal) for cell in row) for row in CELSIUS)


@pytest.mark.parametrize(
    "payload",
    [
        JPEG,
        JPEG + bytes(100),
        base64.b64encode(JPEG),
        base64.b64encode(JPEG).rstrip(b"="),
        base64.encodebytes(JPEG),
        b"data:image/jpeg;base64," + base64.b64encode(JPEG),
        b'"' + base64.b64encode(JPEG) + b'"',
        *(encoded(Image.new(mode, (480, 360)), "PNG") for mode in ("RGB", "RGBA", "L", "P")),
        encoded(Image.new("RGB", (480, 360)), "WEBP"),
        encoded(Image.new("RGB", (480, 360)), progressive=True),
    ],
    ids=range(13),
)
def test_a_picture_is_read_however_it_is_wrapped(payload):
    assert decode_frame(payload, sensor("rgb")).shape == (360, 480)


@pytest.mark.parametrize(
    ("payload", "unit"),
    [
        (CELSIUS.tobytes(), None),
        (base64.b64encode(CELSIUS.tobytes()), None),
        (json.dumps(CELSIUS.tolist()).encode(), None),
        (json.dumps(CELSIUS.ravel().tolist(), indent=2).encode(), None),
        (json.dumps(KELVIN.tolist()).encode(), "K"),
        (json.dumps(as_csv(newline=",")).encode(), None),
        (as_csv().encode(), None),
        (as_csv(newline=",").encode() + b",", None),
        (as_csv(" ").encode(), None),
        (f"{','.join(map(str, range(32)))}\n{as_csv()}".encode(), None),
        (as_csv("\t", "\r\n\r\n").encode(), None),
        (f"Pump 3 in °C\r\n\r\n{as_csv(';', chr(13) + chr(10), ',')}\r\n;;;\r\n".encode("utf-8-sig"), None),
        (np.round(KELVIN * 100).astype("<u2").tobytes(), "0.01K"),
        (encoded(np.round(KELVIN * 10).astype(np.uint16), "PNG"), "0.1K"),
        (encoded(np.round(KELVIN * 100).astype(np.uint16), "TIFF"), "0.01K"),
        (encoded(CELSIUS, "TIFF"), "degC"),
    ],
    ids=range(16),
)
def test_every_form_of_a_thermal_frame_gives_the_same_temperatures(payload, unit):
    frame = decode_frame(payload, sensor("ir", unit=unit))
    assert frame.radiometric
    np.testing.assert_allclose(frame.values, CELSIUS, atol=0.06)


@given(st.integers(-4000, 60000).map(lambda n: np.float32(n / 100)))
def test_an_even_packed_frame_is_not_mistaken_for_text_or_a_picture(celsius):
    assert decode_frame(np.full(768, celsius, "<f4").tobytes(), sensor("ir")).values.max() == celsius


def test_an_image_without_a_unit_has_no_temperatures():
    assert not decode_frame(encoded(np.full((8, 8), 3000, np.uint16), "PNG"), sensor("ir")).radiometric


def test_resolution_gives_the_shape_of_an_uncommon_flat_array():
    assert decode_frame(warm_room((4, 16)).tobytes(), sensor("ir", resolution=(16, 4))).shape == (4, 16)


def test_a_dead_pixel_is_mended_and_a_saturated_one_is_hot():
    values = warm_room()
    values[3, 3], values[9, 9] = np.nan, 300
    for payload in (values.tobytes(), json.dumps(values.tolist()).encode()):
        assert camera("ir").score(payload, 0, True).peak == 300
    counts = np.full((24, 32), 2950, np.uint16)
    counts[5, 5] = 65535
    assert camera("ir", unit="0.1K").score(encoded(counts, "PNG"), 0, True).p_fire > 0.5


def test_a_fire_that_overflows_many_pixels_to_nan_is_still_a_fire():
    values = warm_room()
    values[4:14, 4:14], values[5:13, 5:13] = 500, np.nan
    assert camera("ir").score(values.tobytes(), 0, True).p_fire > 0.5


def png_that_claims(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    real = encoded(Image.new("L", (8, 8)), "PNG")
    return real[:12] + header + struct.pack(">I", zlib.crc32(header)) + real[33:]


@pytest.mark.parametrize(
    ("kind", "payload", "cause"),
    [
        ("rgb", b"", "empty"),
        ("rgb", JPEG[:90], "cut short.*chunks"),
        ("rgb", JPEG[:4096], "cut short.*chunks"),
        ("rgb", JPEG[4096:8192], "not the start.*chunks"),
        ("rgb", base64.b64encode(JPEG)[:4001], "chunks"),
        ("rgb", b'{"part": 1, "of": 3}', "chunks"),
        ("rgb", b"offline", "not a picture"),
        ("rgb", CELSIUS.tobytes(), "not the start"),
        ("rgb", JPEG + bytes(MAX_FRAME_BYTES), "16 MiB"),
        ("rgb", png_that_claims(60000, 60000), "60000×60000.*megapixels"),
        ("rgb", encoded(Image.new("L", (8, 8)), progressive=True) + b"\xff\xda" * 200, "scans"),
        ("ir", png_that_claims(3000, 3000), "4 megapixels"),
        ("ir", b"[33.1,22.0,22.4,148.6,23.0,21.9,22.2]", "7 numbers"),
        ("ir", b"[[1,2],[3]]", "one length"),
        ("ir", b"n/a,20,21\n22,23,24", "n/a"),
        ("ir", b"20,21\n22,23,24", "row 2 has 3 values"),
        ("ir", b"[" * 100_000, "JSON"),
        ("ir", np.full(768, np.nan, "<f4").tobytes(), "NaN"),
        ("ir", JPEG[3072:6144], "no possible temperature"),
        ("ir", CELSIUS.tobytes()[:-4], "known resolution"),
    ],
    ids=range(20),
)
def test_a_bad_frame_is_refused_with_its_cause(kind, payload, cause):
    with pytest.raises(InputError, match=cause):
        decode_frame(payload, sensor(kind))


def test_a_unit_that_cannot_be_right_is_refused():
    with pytest.raises(InputError, match="colour picture"):
        decode_frame(JPEG, sensor("ir", unit="degC"))
    with pytest.raises(InputError, match="check unit"):
        decode_frame(CELSIUS.tobytes(), sensor("ir", unit="0.1K"))


SAMPLES = [
    *(encoded(Image.effect_mandelbrot((24, 16), (-2, -1, 1, 1), 50), kind) for kind in ("JPEG", "PNG", "TIFF", "BMP")),
    encoded(CELSIUS, "TIFF"),
    CELSIUS.tobytes(),
    json.dumps(CELSIUS[:8, :8].tolist()).encode(),
    as_csv().encode()[:400],
]


@settings(max_examples=250)
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=5),
    st.sampled_from(["rgb", "ir"]),
)
def test_damaged_bytes_give_a_finite_score_or_a_reason(sample, edits, kind):
    payload = bytearray(sample)
    for place, byte in edits:
        payload[place % len(payload)] = byte
    score = camera(kind).score(bytes(payload), 0, True)
    assert score.reason if isinstance(score, Invalid) else isinstance(score, FrameScore) and 0 <= score.p_fire <= 1


def test_a_preview_is_a_small_jpeg_with_heat_in_false_colour():
    large = Image.open(io.BytesIO(preview(encoded(Image.new("RGB", (1920, 1080))), sensor("rgb"))))
    assert (large.format, large.size) == ("JPEG", (640, 360))
    thermal = Image.open(io.BytesIO(preview(thermal_frame(300, 0), sensor("ir"))))
    assert min(thermal.getpixel((410, 370))) > 150 > max(thermal.getpixel((600, 200)))
