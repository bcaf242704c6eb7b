"""The agent's CPU while it polls 500 simulated registers each second, and while a PLC reads its zones.

    python benchmarks/modbus.py [polling] [serving]

Beside it runs pymodbus: a client that makes the same requests and drops the answers, and a server of fixed values.
"""

import asyncio
import contextlib
import json
import os
import platform
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import RUNS, share_of_a_core, show_runs

# isort: split
from plant import KINDS, Publisher, cpu_seconds, mosquitto, readings, running_agent, scalar_sensors
from support.brokers import accepts, free_port, wait_until
from support.modbus import Device, Plc

REGISTERS, SECONDS, READS = 500, 4, 1000
CLIENT = """
import asyncio, json, sys, time
from pymodbus.client import AsyncModbusTcpClient
async def poll(port, requests):
    await (client := AsyncModbusTcpClient("127.0.0.1", port=int(port))).connect()
    while True:
        await asyncio.sleep(1 - time.monotonic() % 1)
        for unit, address, count in requests:
            assert len((await client.read_input_registers(address, count=count, device_id=unit)).registers) == count
        print(flush=True) if port == first else None
async def main():
    await asyncio.gather(*(poll(*each) for each in devices.items()))
first = next(iter(devices := json.loads(sys.argv[1])))
asyncio.run(main())
"""
SERVER = """
import sys
from pymodbus.server import StartTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice
registers = SimData(0, count=200, values=1, datatype=DataType.REGISTERS)
StartTcpServer(SimDevice(0, simdata=[registers]), address=("127.0.0.1", int(sys.argv[1])))
"""
# Devices, units behind each, and the distance between a unit's registers.
LAYOUTS = {
    "1 device, contiguous": (1, 1, 1),
    "50 devices, 10 neighbours each": (50, 1, 1),
    "50 devices, 10 registers far apart in each": (50, 1, 100),
    "10 gateways, 50 units of 1 register each": (10, 50, 1),
    "500 devices, 1 register each": (500, 1, 1),
}


class CleanAir(dict):
    """Microamps, with noise."""

    def get(self, address):
        return round(random.gauss(4200, 8))


async def serve(device, requests):
    """On one loop, since 500 threads would take the cores from the agent."""

    async def answer(reader, writer):
        with contextlib.suppress(ConnectionError):
            while request := await reader.read(12):
                requests.add(struct.unpack(">6xBxHH", request))
                writer.write(device.answer(request))

    return await asyncio.start_server(answer, "127.0.0.1", 0)


@contextlib.contextmanager
def rival(script, argument):
    with subprocess.Popen([sys.executable, "-c", script, argument], stdout=subprocess.PIPE) as process:
        try:
            yield process
            assert process.poll() is None
        finally:
            process.kill()


def shares(pid):
    return [{"% of a core": share_of_a_core(pid, SECONDS)} for _ in range(RUNS)]


async def poll(folder, broker, name, count, units, distance):
    device = Device({unit: {"input_register": CleanAir()} for unit in range(1, units + 1)})
    seen = set()
    servers = [await serve(device, seen) for _ in range(count)]
    places = [
        {"device": f"127.0.0.1:{server.sockets[0].getsockname()[1]}", "unit_id": unit, "input_register": n * distance}
        for server in servers
        for unit in device.units
        for n in range(REGISTERS // count // units)
    ]
    loop = {"current_loop": {"at_4ma": 4000, "at_20ma": 20000}, "range": [0, 100], "alarm_at": 10}
    sensors = [
        {"id": f"s{n}", "zone": f"z{n // 3}", "kind": KINDS[n % 3], "modbus": place | {"type": "int16"}} | loop
        for n, place in enumerate(places)
    ]

    def watch():
        with running_agent(folder, broker, sensors) as agent:
            agent.wait_readings(8 * REGISTERS)
            before = agent.metric("edge_agent_readings_total", outcome="scored")
            runs = shares(agent.process.pid)
            scored = agent.metric("edge_agent_readings_total", outcome="scored") - before
            assert scored >= (RUNS * SECONDS - 1) * REGISTERS and not agent.metric("edge_agent_sensor_faulty"), (
                agent.log
            )
        requests = sorted(seen)
        assert sum(length for *_, length in requests) * count == REGISTERS
        print(f"{name}: {count * len(requests)} requests a second")
        show_runs("the agent (target 5%)", runs)
        with rival(CLIENT, json.dumps({each.sockets[0].getsockname()[1]: requests for each in servers})) as client:
            client.stdout.readline()
            show_runs("pymodbus, polling only", shares(client.pid))

    try:
        return await asyncio.to_thread(watch)
    finally:
        for server in servers:
            server.close()


def polling(folder, broker):
    for name, layout in LAYOUTS.items():
        asyncio.run(poll(folder, broker, name, *layout))


def reads(pid, port, count):
    with Plc(port) as plc:
        assert plc.read(1, count) == [1] * count
        for _ in range(RUNS):
            used = cpu_seconds(pid)
            for _ in range(READS):
                plc.read(1, count)
            yield {"CPU-µs a request": 1e6 * (cpu_seconds(pid) - used) / READS}


def serving(folder, broker):
    sensors, ports = scalar_sensors(600), (free_port(), free_port())
    zones = [{"id": f"z{n}", "register": n + 1} for n in range(len(sensors) // 3)]
    keys = {"zone": zones, "modbus": {"listen": f"127.0.0.1:{ports[0]}"}}
    with running_agent(folder, broker, sensors, **keys) as agent, rival(SERVER, str(ports[1])) as server:
        Publisher(broker.port).send(readings(sensors, 20 * len(sensors)))
        agent.wait_readings(20 * len(sensors))
        wait_until(lambda: accepts(ports[1]))
        for count in (1, 125):
            print(f"A PLC reads {count} zone(s) in one request")
            show_runs("the agent", [*reads(agent.process.pid, ports[0], count)])
            show_runs("pymodbus, fixed values", [*reads(server.pid, ports[1], count)])


def main():
    print(f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder, mosquitto(Path(folder)) as broker:
        for part in (polling, serving):
            if part.__name__ in sys.argv or not sys.argv[1:]:
                part(Path(folder), broker)


if __name__ == "__main__":
    main()
