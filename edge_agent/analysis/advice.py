"""The advisor's answer, as data, as text and as a report."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_agent.analysis.methods import BASELINE, METHODS
from edge_agent.analysis.table import FeatureTable

if TYPE_CHECKING:
    from edge_agent.analysis.cross_validation import Effort

FEWEST_USEFUL_FOLDS = 8  # with fewer, no gain can pass Holm's test


@dataclass(frozen=True)
class Advice:
    best: str
    reasons: list[str]
    details: dict[str, Any]
    notes: list[str]
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)

    @property
    def answer(self) -> str:
        return f"Use {self.best}: {METHODS[self.best]}."

    def as_json(self) -> dict[str, Any]:
        return {"best": self.best, **self.details, "reasons": self.reasons, "notes": self.notes}

    def write_report(self, path: Path, source: str) -> None:
        from edge_agent.evaluation.html import Report

        report = Report("Which fusion method to use", source)
        report.note(self.answer)
        report.bullets([*self.reasons, *self.notes])
        measured = self.details["measured"]
        values = self.details["accuracy" if measured else "probabilities"]
        names = sorted(values, key=lambda name: -values[name])
        report.bars(
            names,
            [values[name] for name in names],
            "Accuracy, with its standard deviation over the folds." if measured else "The meta-model's votes.",
            errors=[self.details["spread"][name] for name in names] if measured else None,
            value_format="{:.1%}",
            highlight=[place for place, name in enumerate(names) if name == self.best],
        )
        if self.rows:
            report.table(
                self.header, self.rows, "Each p is for being better than aggregation, after Holm's correction."
            )
        report.heading("The methods")
        report.table(["Method", "What it is"], [list(item) for item in METHODS.items()])
        report.write(path)


def predicted_advice(table: FeatureTable) -> Advice:
    """The prediction is the advice only where there is evidence that it is better than not asking."""
    from edge_agent.analysis.meta.prediction import predict_method

    found = predict_method(table)
    figures = found.evaluation
    reasons = [
        f"The meta-model predicts {found.predicted}, with {found.probabilities[found.predicted]:.0%} of its votes."
    ]
    if not found.familiar:
        reasons.append(f"This table is unlike anything that it was built on, most of all in: {found.oddest}.")
    outcome = "beat" if found.beats_aggregation else "did not beat"
    reasons.append(
        f"On sources that it had not seen, prediction {outcome} always choosing aggregation: "
        f"it was right {figures['accuracy']:.0%} of the time against {figures['aggregation_accuracy']:.0%}, "
        f"and lost {100 * figures['regret']:.2f} points of accuracy against {100 * figures['aggregation_regret']:.2f}."
    )
    trusted = found.familiar and found.beats_aggregation
    broad = 2 * figures["sources_gained"] > figures["sources"]
    if found.beats_aggregation and not broad:
        reasons.append(f"That gain came from only {figures['sources_gained']} of {figures['sources']} sources.")
    if not (trusted and broad):
        caution = "So this is only a guess." if trusted else "So this is only the safe default."
        reasons.append(f"{caution} We recommend measuring: run again with --measure.")
    details = {"measured": False, "recommend_measuring": not (trusted and broad), **asdict(found)}
    return Advice(found.predicted if trusted else BASELINE, reasons, details, list(table.notes))


def measured_advice(table: FeatureTable, effort: "Effort") -> Advice:
    from edge_agent.analysis.cross_validation import compare, measure

    scores = measure(table, effort)
    found, notes = compare(scores), list(table.notes)
    gain = 100 * (found.accuracy[found.best] - found.accuracy[BASELINE])
    verdict = f"It beats aggregation by {gain:.1f} points" if found.better else "No method is significantly better"
    reasons = [f"{verdict} over {len(scores)} folds (Friedman p = {found.friedman_p:.2g})."]
    if len(scores) < FEWEST_USEFUL_FOLDS:
        notes.append(f"{len(scores)} folds are too few to show any gain: raise --repeats.")
    if table.groups is None:
        notes.append("There is no group column. If neighbouring rows are near copies, these accuracies are too high.")
    rows = [
        [
            name,
            f"{found.accuracy[name]:.1%} ± {found.spread[name]:.1%}",
            f"{found.rank[name]:.1f}",
            f"{found.holm_p[name]:.3f}" if name != BASELINE else "",
        ]
        for name in sorted(METHODS, key=lambda name: -found.accuracy[name])
    ]
    details = {"measured": True, **asdict(found), "folds": len(scores), "effort": asdict(effort)}
    return Advice(found.best, reasons, details, notes, ["Method", "Accuracy", "Rank", "p"], rows)
