"""The far ends of alert channels, and a small disk that can really be filled."""

import contextlib
import email
import email.policy
import json
import subprocess
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from aiosmtpd.controller import Controller

from edge_agent.cli.agent_client import AgentClient
from support.agents import Agent
from support.brokers import TIMEOUT, free_port, wait_until


@dataclass
class Call:
    channel: str
    headers: dict
    body: bytes
    status: int
    at: float

    @property
    def event(self):
        return json.loads(self.body)


class Receiver:
    """An alert service. `answer(channel, event)` gives the status, or (status, headers), and may block."""

    def __init__(self, tls=None):
        self.calls, self.answer, self.port, self.tls = [], lambda channel, event: 200, free_port(), tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.server = None

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                length = int(self.headers["Content-Length"])
                if len(body := self.rfile.read(length)) < length:
                    return
                channel = self.path.removeprefix("/alert/")
                answer = receiver.answer(channel, json.loads(body))
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                receiver.calls.append(Call(channel, dict(self.headers), body, status, time.monotonic()))
                self.send_response(status)
                for header in (headers | {"Content-Length": "0"}).items():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.server.handle_error = lambda *_: None  # a caller that was killed
        if self.tls:
            self.server.socket = self.tls.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        if self.server:
            self.server.shutdown()
            self.server.socket.close()
            self.server = None

    def notify(self, channel, **keys):
        """A [[notify]] table. A name becomes part of the path, and so of what this receiver calls the channel."""
        return {"channel": channel, "url": self.url + (f"/{keys['name']}" if "name" in keys else "")} | keys

    def events(self, channel="sms", **fields):
        """Those that were accepted on a channel, given by its kind or its name."""
        calls = [call for call in self.calls[:] if call.channel.strip("/").split("/")[0] == channel]
        return [call.event for call in calls if call.status == 200 and fields.items() <= call.event.items()]

    def wait(self, channel="sms", count=1, **fields):
        def describe():
            return f"{count} × {fields} on {channel} among {[(c.channel, c.status, c.event) for c in self.calls]}"

        wait_until(lambda: len(self.events(channel, **fields)) >= count, describe)
        return self.events(channel, **fields)[count - 1]


class Mailbox:
    """An SMTP server."""

    def __init__(self):
        self.mails, self.port = [], free_port()
        self.url = f"mailto://127.0.0.1:{self.port}?from=agent@plant.example&to=night@plant.example"
        self.controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=TIMEOUT)

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


class SmallDisk:
    """A tmpfs in a mount namespace of its own. Raises OSError where that is not allowed."""

    def __init__(self, path, megabytes=16):
        path.mkdir(parents=True, exist_ok=True)
        script = f'mount -t tmpfs -o size={megabytes}m disk "$0" && echo mounted && read line'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(path)]
        self.path, self.holder = path, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self.holder.stdout.readline():
            self.close()
            raise OSError("this machine does not allow a mount namespace")
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self.from_outside = Path(f"/proc/{self.holder.pid}/root{path}")

    def fill(self):
        with (self.from_outside / "filler").open("ab", buffering=0) as file, contextlib.suppress(OSError):
            while file.write(bytes(1 << 16)):
                pass

    def free(self):
        (self.from_outside / "filler").unlink(missing_ok=True)

    def remount(self, mode):
        subprocess.run([*self.enter, "mount", "-o", f"remount,bind,{mode}", str(self.path)], check=True)

    def close(self):
        self.holder.communicate()


class AgentOnDisk(Agent):
    """An agent whose state folder is on a SmallDisk."""

    def __init__(self, disk, folder, url, keys, env=None):
        super().__init__(folder, url, keys | {"state_dir": str(disk.path / "state")}, env)
        self.disk, self.state_dir = disk, disk.from_outside / "state"

    def start(self, wait="/readyz"):
        return super().start(wait, self.disk.enter)


def api(agent, token=None):
    """A client of the agent's API, by default with its local token."""
    return AgentClient(agent.url, token or (agent.state_dir / "token").read_text().strip())


def act(agent, action, **fields):
    target = {} if "sensor" in fields else {"zone": "bay1"}
    return api(agent).post("/api/actions", {"action": action} | target | fields)["events"]
