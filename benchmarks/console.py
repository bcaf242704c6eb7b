"""What the console's requests and `status` cost, at 60 and at 6,000 simulated sensors: python benchmarks/console.py"""

import tempfile
from pathlib import Path

from timing import AGENT, RUNS, agent_cost, fetch, show_runs, time_command

# isort: split
from plant import Publisher, mosquitto, readings, running_agent, scalar_sensors

REQUESTS = {
    "the front page": "/api/status?limit=60",
    "every zone": "/api/status",
    "one zone's page": "/api/zone?id=z7",
}
REPEATS = 20


def request_cost(agent, path):
    cost = agent_cost(agent, lambda: [fetch(agent, path) for _ in range(REPEATS)])
    return {"CPU-ms": 1000 * cost.pop("CPU-s") / REPEATS} | cost


def main():
    with tempfile.TemporaryDirectory() as folder, mosquitto(Path(folder)) as broker:
        for count in (60, 6000):
            print(f"{count:,} sensors in {count // 3:,} zones")
            with running_agent(Path(folder), broker, sensors := scalar_sensors(count)) as agent:
                Publisher(broker.port).send(readings(sensors, 10 * count))
                agent.wait_readings(10 * count)
                for what, path in REQUESTS.items():
                    show_runs(what, [request_cost(agent, path) for _ in range(RUNS)])
                time_command("status --url", *AGENT, "status", "--url", agent.url)
                time_command("status -c", *AGENT, "status", "-c", agent.site_path)


if __name__ == "__main__":
    main()
