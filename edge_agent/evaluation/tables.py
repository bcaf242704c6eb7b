"""A study in words and tables, for the terminal and for the report alike."""

from collections.abc import Sequence
from typing import NamedTuple

from edge_agent.evaluation.conventional import ANY_ONE, RULES, TWO_SENSORS
from edge_agent.evaluation.methods import ABLATIONS, AGENT
from edge_agent.evaluation.outcome import DAY_S, Totals
from edge_agent.evaluation.study import COMPARED, CONFIDENCE, Study

NONE = "–"
TOTALS_HEADER = ("Fires confirmed", "Median notice", "Median fire", "False warnings", "False urgent", "False fires")


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: list[list[str]]
    caption: str = ""


def seconds(time: float | None) -> str:
    return "never" if time is None else f"{time:,.0f} s"


def span(time: float) -> str:
    unit, size = ("days", DAY_S) if time >= 2 * DAY_S else ("h", 3600) if time >= 7200 else ("min", 60)
    return f"{time / size:,.1f} {unit}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def rate(per_day: float | None) -> str:
    return NONE if per_day is None else f"{per_day:,.0f}" if per_day >= 10 else f"{per_day:.2g}"


def ratio(value: float | None) -> str:
    return NONE if value is None else f"{value:.2f}"


def answer(study: Study) -> list[str]:
    """The result in a few sentences."""
    ours, one, two = (study.score(method.key) for method in (AGENT, ANY_ONE, TWO_SENSORS))
    lines = ["These rooms are simulated: the figures say nothing of your own site."] * study.simulated
    if ours.fires:
        lines.append(
            f"Of {counted(ours.fires, 'fire')}, the agent noticed {ours.noticed} and confirmed {ours.confirmed}. "
            f"The any-one rule found {one.confirmed}, and the two-sensor rule {two.confirmed}."
        )
    else:
        lines.append("There is no fire among the recordings, so detection was not measured.")
    if ours.notice_ratio is not None:
        confirmed = "" if ours.fire_ratio is None else f", and a confirmed fire {ours.fire_ratio:.2f}"
        lines.append(
            f"At the median, the first notice took {ours.notice_ratio:.2f} of the any-one rule's time{confirmed}."
        )
    if ours.quiet_days:
        lines.append(
            f"In {span(ours.quiet_days * DAY_S)} without fire the agent raised "
            f"{counted(ours.false_fires, 'false fire')} "
            f"(under {rate(ours.false_fires_per_day_bound)} a day, with {CONFIDENCE:.0%} confidence) "
            f"as well as {counted(ours.false_urgent_warnings, 'urgent warning')} "
            f"and {counted(ours.false_warnings, 'plain warning')}. "
            f"The any-one rule raised {counted(one.false_fires, 'false alarm')}, "
            f"and the two-sensor rule {two.false_fires:,}."
        )
    else:
        lines.append("There is no time without fire in the recordings, so false alarms were not measured.")
    return lines


def totals_cells(totals: Totals, warns: bool = True) -> list[str]:
    times = [seconds(time) if totals.fires else NONE for time in (totals.median_notice_s, totals.median_fire_s)]
    warnings = [f"{count:,}" if warns else NONE for count in (totals.false_warnings, totals.false_urgent_warnings)]
    return [
        f"{totals.confirmed} of {totals.fires}" if totals.fires else NONE,
        *times,
        *warnings,
        f"{totals.false_fires:,}",
    ]


def overview(study: Study) -> TextTable:
    rows = [[method.title, *totals_cells(study.score(method.key), method not in RULES)] for method in COMPARED]
    return TextTable(["Method", *TOTALS_HEADER], rows)


def detection(study: Study) -> TextTable:
    rows = []
    for method in COMPARED:
        score = study.score(method.key)
        times = [seconds(time) for time in (score.median_notice_s, score.median_urgent_s, score.median_fire_s)]
        ratios = [ratio(value) for value in (score.notice_ratio, score.urgent_ratio, score.fire_ratio)]
        rows.append([method.title, str(score.noticed), str(score.confirmed), *times, *ratios])
    return TextTable(
        [
            *("Method", "Noticed", "Confirmed", "Median notice", "Median call", "Median fire"),
            *("Notice ÷ any-one", "Call ÷ any-one", "Fire ÷ any-one"),
        ],
        rows,
        "Times count from when the fire could first be sensed, and a miss counts as endless. "
        "A call is an urgent warning or a fire, whichever comes first. "
        "A ratio is the median over the fires that the any-one rule finds; under 1 is earlier.",
    )


def false_alarms(study: Study) -> TextTable:
    rows = []
    for method in COMPARED:
        s = study.score(method.key)
        fires = [f"{s.false_fires:,}", rate(s.false_fires_per_day), rate(s.false_fires_per_day_bound)]
        warnings = [f"{s.false_warnings:,}", rate(s.false_warnings_per_day), rate(s.false_warnings_per_day_bound)]
        per_day = s.false_urgent_warnings_per_day, s.false_urgent_warnings_per_day_bound
        urgent = [f"{s.false_urgent_warnings:,}", *map(rate, per_day)]
        rows.append([method.title, *fires, *([NONE] * 6 if method in RULES else urgent + warnings)])
    return TextTable(
        [
            "Method",
            *(cell for step in ("fires", "urgent", "warnings") for cell in (f"False {step}", "per day", "at most")),
        ],
        rows,
        f"“At most” is the {CONFIDENCE:.0%} upper bound of a Poisson rate per day. It takes alarms to be independent: "
        "where one fault trips again and again, the true uncertainty is larger.",
    )


def contributions(study: Study) -> TextTable:
    rows = []
    for ablation in ABLATIONS:
        c = study.contribution(ablation)
        gains = [f"{gain:+,.1f} s" if gain else "0 s" for gain in (c.mean_notice_gain_s, c.mean_fire_gain_s)]
        avoided = c.false_warnings_avoided, c.false_urgent_warnings_avoided, c.false_fires_avoided
        counts = [f"{n:+,}" if n else "0" for n in (c.fires_gained, *avoided)]
        rows.append([ablation.title, f"{c.largest_belief_shift:.2f}", str(c.recordings_changed), *gains, *counts])
    return TextTable(
        [
            *("Term", "Largest shift of belief", "Recordings changed", "Notice earlier by", "Fire earlier by"),
            *("Fires gained", "False warnings avoided", "False urgent avoided", "False fires avoided"),
        ],
        rows,
        "The agent with the term, against the agent without it. Plus is a gain, and minus a loss. "
        "Times are means over the fires that both find.",
    )


def effects(study: Study) -> list[str]:
    """A sentence for each term. One that changes nothing is said to."""
    lines = []
    for ablation in ABLATIONS:
        c = study.contribution(ablation)
        times = {"first notice": c.mean_notice_gain_s, "fire alarm": c.mean_fire_gain_s}
        more = {
            "confirmed fires": c.fires_gained,
            "false fires": -c.false_fires_avoided,
            "false urgent warnings": -c.false_urgent_warnings_avoided,
            "false warnings": -c.false_warnings_avoided,
        }
        parts = [f"{what} {n:+,}" for what, n in more.items() if n]
        parts += [f"mean time to {what} {-gain:+,.1f} s" for what, gain in times.items() if gain]
        changed = f"changed {counted(c.recordings_changed, 'outcome')}: {', '.join(parts) or 'the totals are the same'}"
        lines.append(f"{ablation.title} {changed if c.recordings_changed else 'changed no outcome'}.")
    return lines


def fires(study: Study) -> TextTable:
    rows = [
        [r.case.name, seconds(r.outcomes[AGENT.key].notice_s), *(seconds(r.outcomes[m.key].fire_s) for m in COMPARED)]
        for r in study.results
        if r.case.expect == "fire"
    ]
    header = ["Recording", "Agent's notice", "Agent's fire", *(method.title for method in COMPARED[1:])]
    return TextTable(header, rows, "The agent's first notice, and each method's time to a fire alarm.")


def quiet_times(study: Study) -> TextTable:
    """By recording, or for simulated rooms by course."""
    parts = study.by_course() or {result.case.name: Study([result]) for result in study.results}
    rows = []
    for name, part in parts.items():
        ours = part.score(AGENT.key)
        if ours.quiet_days:
            label = f"{name.replace('_', ' ')} ({counted(len(part.results), 'room')})" if study.simulated else name
            counts = [f"{part.score(method.key).false_fires:,}" for method in COMPARED]
            warnings = f"{ours.false_warnings:,}", f"{ours.false_urgent_warnings:,}"
            label += ", before the fire" * bool(ours.fires)
            rows.append([label, span(ours.quiet_days * DAY_S), *warnings, *counts])
    header = ["Recording", "Length", "Agent's warnings", "Agent's urgent", "Agent's fires"]
    header += [method.title for method in COMPARED[1:]]
    return TextTable(header, rows, "The agent's false warnings, plain and urgent, and each method's false fires.")


def faults(study: Study) -> TextTable:
    rows = []
    for result in study.results:
        by_sensor: dict[str, list[str]] = {}
        for (sensor, reason), count in sorted(result.faults.items()):
            by_sensor.setdefault(sensor, []).append(reason.replace("_", " ") + f" ({count:,} times)" * (count > 1))
        rows += [[result.case.name, sensor, ", ".join(reasons)] for sensor, reasons in by_sensor.items()]
    return TextTable(["Recording", "Sensor", "Faults reported"], rows)
