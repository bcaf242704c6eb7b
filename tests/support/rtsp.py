"""A camera on loopback: H.264 over RTSP, with RTP interleaved in the TCP connection."""

import asyncio
import base64
import contextlib
import itertools
import re
import struct
from fractions import Fraction

import av
from PIL import Image

FPS = 25
RTP_PAYLOAD = 1400
SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
SDP += "a=fmtp:96 packetization-mode=1\r\na=control:video\r\n"


def encode(pictures, keyframe_every, b_frames=0, more=""):
    """H.264 packets, each with start codes. `more` is further x264 parameters."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height = pictures[0].size
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, FPS), 1
    encoder.options = {
        "preset": "ultrafast",
        "x264-params": f"keyint={keyframe_every}:scenecut=0:bframes={b_frames}:b-adapt=0:{more}",
    }
    packets = []
    for number, picture in enumerate(pictures):
        frame = av.VideoFrame.from_image(picture)
        frame.pts = number
        packets += encoder.encode(frame)
    return packets + encoder.encode(None)


def plain_video(colour, size=(1280, 720)):
    return encode([Image.new("RGB", size, colour)] * 5, keyframe_every=5)


def _rtp_payloads(packet):
    for unit in (part.rstrip(b"\0") for part in bytes(packet).split(b"\0\0\1")[1:]):
        if len(unit) <= RTP_PAYLOAD:
            yield unit
            continue
        starts = range(1, len(unit), RTP_PAYLOAD)
        for start in starts:
            ends = 0x80 * (start == starts[0]) | 0x40 * (start == starts[-1])
            yield bytes([unit[0] & 0xE0 | 28, ends | unit[0] & 0x1F]) + unit[start : start + RTP_PAYLOAD]


class RtspCamera:
    def __init__(self, port, packets, login=None, tls=None):
        self.port, self.packets, self.login, self.tls = port, packets, login, tls
        self.clients, self.server = set(), None

    async def __aenter__(self):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", self.port, ssl=self.tls)
        return self

    async def __aexit__(self, *_):
        self.server.close()
        for client in self.clients:
            client.cancel()
        await asyncio.gather(*self.clients, return_exceptions=True)

    async def _serve(self, reader, writer):
        self.clients.add(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while not self._answer((await reader.readuntil(b"\r\n\r\n")).decode(), writer):
                pass
            await self._play(writer)

    def _answer(self, request, writer):
        """Returns whether to start playing."""
        method, status, headers, body = request.split()[0], "200 OK", "Session: 1\r\n", ""
        if self.login and f"Basic {base64.b64encode(self.login.encode()).decode()}" not in request:
            method, status, headers = None, "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n'
        elif method == "DESCRIBE":
            headers, body = f"Content-Type: application/sdp\r\nContent-Length: {len(SDP)}\r\n", SDP
        elif method == "SETUP":
            headers += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        sequence = re.search(r"CSeq: \d+", request)[0]
        writer.write(f"RTSP/1.0 {status}\r\n{sequence}\r\n{headers}\r\n{body}".encode())
        return method == "PLAY"

    async def _play(self, writer):
        loop, sequence = asyncio.get_running_loop(), itertools.count()
        started = loop.time()
        for number in itertools.count():
            payloads, frame = list(_rtp_payloads(self.packet(number))), b""
            for index, payload in enumerate(payloads, 1):
                kind = 96 | 0x80 * (index == len(payloads))
                rtp = struct.pack(">BBHII", 0x80, kind, next(sequence) % 65536, number * 90000 // FPS, 1) + payload
                frame += struct.pack(">cBH", b"$", 0, len(rtp)) + rtp
            writer.write(frame)
            await writer.drain()
            await asyncio.sleep(started + (number + 1) / FPS - loop.time())

    def packet(self, number):
        return self.packets[number % len(self.packets)]
