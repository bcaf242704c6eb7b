"""Runs the agent with clocks that another process steps forward: python stepped_clock.py SOCKET run -c site.toml

Between steps the clocks run as usual. Scaling them would shrink every timeout to less than the scheduler's delays.
"""

import asyncio
import contextlib
import socket
import struct
import sys
import time

STEP_S = 20
REPLY = struct.Struct("2q")  # asyncio's tasks, and the blocks that Python has allocated
STEP, STEP_AND_COUNT = b"s", b"c"


class SteppedClock:
    """The other process's end."""

    def __init__(self, agent):
        self._agent, self.now = agent, 0

    def step(self, command=STEP):
        """Returns once the agent has run the timers that came due."""
        self._agent.sendall(command)
        self.now += STEP_S
        return REPLY.unpack(self._agent.recv(REPLY.size))


@contextlib.contextmanager
def stepped_agent(folder, broker, keys):
    """Gives the running agent and its clock."""
    from support.agents import Agent  # not in the agent's process

    keys["mqtt"] = keys.get("mqtt", {}) | {"keepalive": 3600}  # or a few quick steps could time a ping out
    agent, path = Agent(folder / "stepped", broker.url, keys), folder / "clock"
    agent.program = [sys.executable, "-P", __file__, path]
    with socket.create_server(str(path), family=socket.AF_UNIX) as server:
        try:
            agent.start()
            with server.accept()[0] as connection:
                connection.settimeout(60)
                yield agent, SteppedClock(connection)
        finally:
            agent.kill()


class Follower:
    """The agent's end. It waits for HTTP calls and threads to finish, or a step would time them out."""

    def __init__(self):
        self.skipped = self.busy = 0

    def shifted(self, real, per_second):
        return lambda: real() + self.skipped * per_second

    def counted(self, real, before, after):
        async def call(*arguments, **options):
            self.busy += before
            try:
                return await real(*arguments, **options)
            finally:
                self.busy += after

        return call

    async def follow(self, path):
        from aiohttp import ClientSession

        ClientSession.__aenter__ = self.counted(ClientSession.__aenter__, 1, 0)
        ClientSession.__aexit__ = self.counted(ClientSession.__aexit__, 0, -1)
        reader, writer = await asyncio.open_unix_connection(path)
        while command := await reader.read(1):
            while self.busy:
                await asyncio.sleep(0.001)
            self.skipped += STEP_S
            await asyncio.sleep(1e-9)  # a timer, so it comes after those that are due
            counts = (len(asyncio.all_tasks()), sys.getallocatedblocks()) if command == STEP_AND_COUNT else (0, 0)
            writer.write(REPLY.pack(*counts))


def main():
    follower, path = Follower(), sys.argv.pop(1)
    for name in ("time", "monotonic"):
        setattr(time, name, follower.shifted(getattr(time, name), 1))
        setattr(time, f"{name}_ns", follower.shifted(getattr(time, f"{name}_ns"), 10**9))

    from edge_agent.cli import main, run
    from edge_agent.daemon import clock
    from edge_agent.tasks import Worker

    async def serve(site_path, real=run._serve):
        following = asyncio.create_task(follower.follow(path))
        await real(site_path)
        following.cancel()

    clock.STALL_S += STEP_S  # or the engine's clock would leave each step out, as a stall
    Worker.call, run._serve = follower.counted(Worker.call, 1, -1), serve
    main.main()


if __name__ == "__main__":
    main()
