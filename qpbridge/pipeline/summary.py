"""What `check` and `run` say when they end."""

from collections import Counter

from qpbridge.errors import listing
from qpbridge.modelling.verdict import survival_verdict, verdict
from qpbridge.pipeline.accounting import flows, region_table
from qpbridge.pipeline.state import State


def summary(state: State) -> list[str]:
    lines = ["Simulated data."] if state.study.simulated else []
    stains = Counter(image.stain for image in state.images if image.stain)
    lines.append(
        f"Images: {len(state.images)}"
        + (f" ({listing(f'{n} {s}' for s, n in stains.items())})" if stains else "")
    )
    for flow in flows(state):
        lines.append(f"{flow.title}: {flow.total}, of which {flow.remaining} are used")
        lines += [
            f"  {len(members)} left out, {why}: {listing(members)}"
            for why, members in flow.exclusions.items()
        ]
    if outcome := state.patients.outcome:
        used = region_table(state).loc[lambda regions: regions["reason"].isna()].drop_duplicates("case")
        counts = listing(f"{count} {name}" for name, count in used["outcome"].value_counts().items())
        lines.append(f"Outcome {outcome.name}: {counts}; the positive class is {outcome.positive}")
    failures: dict[tuple[str, str, str], list[str]] = {}
    for section in state.sections:
        if section.problem and section.problem.failed:
            failures.setdefault(
                (section.image.name, section.problem.reason, section.problem.detail), []
            ).append(section.label)
    for (image, reason, detail), labels in failures.items():
        lines.append(f"FAILED {image} {listing(labels, 4)}".rstrip() + f": {reason}. {detail}")
    listed = {detail for _, _, detail in failures}
    for (title, message), names in state.runner.crashes.items():
        if message not in listed:
            lines.append(f"FAILED {title.lower()}, for {listing(names, 4)}: {message}")
    lines += [*state.notes, *(verdict(state.validation) if state.validation else ())]
    if (queue := state.review.tables.get("review")) is not None and len(queue):
        lines.append(f"Regions that most need a look: {queue['region'].nunique()}; see review.csv.")
    lines += survival_verdict(state.survival) if state.survival else ()
    return [
        *lines,
        *(survival_verdict(found, f" {title}")[0] for title, found in state.other_survival.items()),
    ]


def has_failures(state: State) -> bool:
    return bool(state.runner.crashes) or any(s.problem and s.problem.failed for s in state.sections)
