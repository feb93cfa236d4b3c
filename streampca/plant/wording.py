"""A fleet's findings in plain sentences, for the terminal and the report alike."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from streampca.monitor import Event
from streampca.plant.answers import Answer
from streampca.plant.asset import Asset, latest
from streampca.plant.backtest import Backtest, Verdict
from streampca.plant.baseline import coverage_doubt
from streampca.plant.fleet import Fleet
from streampca.plant.journal import LEFT_OUT
from streampca.plant.notices import EXCURSIONS, FEED_FAULTS, OUTCOMES, SENSOR_FAULTS, leaders
from streampca.streams.tables import spelt_duration
from streampca.streams.tables.cells import counted, listed, tidy

# What an event of another kind than alarm or drift says, while it is open and afterwards.
_STATES = {
    "stuck": ("is stuck at one value", "was stuck at one value"),
    "lost": ("is sending no value", "sent no value"),
    "silence": ("Nothing has come", "Nothing came"),
    "skipping": ("Most rows are being skipped", "Most rows were skipped"),
}
_MOST_DOUBTS = 5
_LATELY = 10  # rows


def when(row: int, time: str | None) -> str:
    return tidy(time) if time else f"row {row:,}"


def amount(value: float, unit: str = "", beside: float = 0.0) -> str:
    """Three digits, or enough to show a change of the size of `beside`."""
    more = math.log10(abs(value)) - math.log10(abs(beside)) if value and beside else 0
    digits = min(max(3, 2 + int(more)), 12)
    number = f"{value:.{digits}g}"
    if 1e-6 <= abs(value) < 1e15:  # engineers do not read exponents
        decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
        number = f"{value:#,.{decimals}f}".rstrip("0").rstrip(".")
    return f"{number} {unit}".strip()


def unit_of(fleet: Fleet, sensor: str) -> str:
    """From a row or column of units, or from a name such as `Flow (m3/h)`."""
    in_name = re.search(r"[(\[]([^()\[\]]{1,12})[)\]]$", sensor)
    return fleet.units.get(sensor) or (in_name[1] if in_name else "")


def _deviation(fleet: Fleet, sensor: str, size: float, expected: float) -> str:
    """Such as "12.4 m³/h below its expected 120"."""
    if not size:
        return "away from normal"
    value = amount(expected, beside=size) if math.isfinite(expected) else "value"
    side = "above" if size > 0 else "below"
    return f"{amount(abs(size), unit_of(fleet, sensor))} {side} its expected {value}"


def finding(fleet: Fleet, event: Event) -> str:
    """What is wrong, or was: such as "FI102 is 12.4 below its expected 120"."""
    if event.kind in _STATES:
        return " ".join([*event.sensors, _STATES[event.kind][event.end is not None]])
    verb, sensors = "is" if event.end is None else "was", leaders(event.sensors, event.shares)[:2]
    parts = (
        f"{sensor} {verb} {_deviation(fleet, sensor, size, expected)}"
        for sensor, size, expected in zip(sensors, event.deviations, event.expected, strict=False)
    )
    return ", and ".join(parts) or f"The plant {verb} away from normal"


def extent(fleet: Fleet, event: Event) -> str:
    """How long an event has lasted: in time if that is known, and else in rows."""
    if event.kind in FEED_FAULTS:
        return spelt_duration(event.peak) if event.peak else ""
    asset, step = fleet.assets[event.asset], fleet.timing.step
    end = latest([asset])[0] if event.end_instant is None else event.end_instant
    if step and fleet.has_seconds and end >= event.start_instant:
        return spelt_duration(end - event.start_instant + step)
    return counted(asset.journal.length(event), "row")


def trend(fleet: Fleet, event: Event) -> str:
    """An event's size is its mean. This adds the present size, if that is clearly another."""
    if event.end is not None or event.kind not in EXCURSIONS:
        return ""
    journal = fleet.assets[event.asset].journal
    rows = journal.lately(event, _LATELY)
    if journal.length(event) <= _LATELY or not len(rows := rows[np.isfinite(rows).all(axis=1)]):
        return ""
    sensor, expected = event.sensors[0], float(rows[:, 1:].mean())
    size = float(rows[:, 0].mean()) - expected
    words = f" That is on average; lately {sensor} is {_deviation(fleet, sensor, size, expected)}."
    return words if size and abs(size - event.deviations[0]) > abs(event.deviations[0]) / 4 else ""


def sentence(fleet: Fleet, event: Event) -> str:
    """What happened, for how long, and how it ended."""
    length, onset = extent(fleet, event), ""
    if event.onset_sensors[:1] not in ((), event.sensors[:1]):
        onset = f" It began with {event.onset_sensors[0]}."
    course = f"{' for ' * bool(length)}{length}, {OUTCOMES[event.outcome]}"
    if event.end is None:
        course = f", for {length} so far" if length and event.kind not in FEED_FAULTS else ""
    return f"{finding(fleet, event)}{course}.{trend(fleet, event)}{onset}"


def listing(fleet: Fleet, event: Event) -> str:
    """An event in a list of them."""
    parts = [when(event.start_row, event.start_time), event.asset, event.kind]
    return "  ".join(filter(None, [*parts, sentence(fleet, event), f"[{event.id}]"]))


def answered(answer: Answer) -> str:
    what = "Undone" if answer.verdict == "undo" else f"Answered {answer.verdict}"
    return tidy(f"{what} at {answer.time}{': ' * bool(answer.note)}{answer.note}")


def ranked(fleet: Fleet, events: Iterable[Event]) -> list[Event]:
    """The open events first, and then by size times length. A feed that fails hides all else."""

    def rank(event: Event) -> tuple[bool, float]:
        if event.kind in FEED_FAULTS:
            return event.end is None, math.inf if event.end is None else 0.0
        return fleet.assets[event.asset].journal.rank(event)

    return sorted(events, key=rank, reverse=True)


def tallies(assets: Collection[Asset]) -> tuple[Counter[str], Counter[str]]:
    """The sums of their journals' `totals` and `counts`."""
    totals: Counter[str] = sum((asset.journal.totals for asset in assets), Counter())
    return totals, sum((asset.journal.counts for asset in assets), Counter())


def findings(fleet: Fleet, asset: Asset | None = None) -> Iterator[str]:
    """The summary's sentences, for one asset or for all."""
    assets = [asset] if asset else list(fleet.assets.values())
    (totals, counts), n_rows = tallies(assets), sum(each.journal.n_rows for each in assets)
    where = f" on {counted(len(assets), 'asset')}" if fleet.group and not asset else ""
    yield f"{counted(n_rows, 'row')} of {counted(len(fleet.names), 'sensor')}{where}{_span(assets)}"
    for kind in EXCURSIONS if totals["scored"] else ():
        share = f", {totals[kind] / totals['scored']:.1%} of {totals['scored']:,} scored rows"
        found = counted(counts[kind], "event") + share if counts[kind] else "none"
        yield f"{kind.title()}: {found}"
    for kind in filter(counts.get, SENSOR_FAULTS):
        sensors = Counter(e.sensors[0] for a in assets for e in a.events() if e.kind == kind)
        names = listed([name for name, _ in sensors.most_common()], 8)
        yield f"{kind.title()}: {counted(counts[kind], 'event')}, in {names}"
    if counts["gap"]:
        lengths = [b - a for each in assets for why, a, b in each.journal.pauses if why == "gap"]
        longest = f", the longest {spelt_duration(max(lengths, default=0))}"
        yield f"Gaps: {counts['gap']:,}{longest if lengths and fleet.has_seconds else ''}"
    for kind, count in Counter(event.kind for event in fleet.feed_events if not asset).items():
        yield f"{kind.title()}: {counted(count, 'event')}"
    if len(assets) == 1 and assets[0].monitor.n_modes_ > 1:
        yield f"Operating modes: {assets[0].monitor.n_modes_}"
    yield from omissions(assets)


def _span(assets: Sequence[Asset]) -> str:
    journals = [asset.journal for asset in assets if asset.journal.first_time]
    first = min(journals, key=lambda j: j.overview.stretches.starts[:1].sum(), default=None)
    return f", {tidy(first.first_time)} to {tidy(latest(assets)[1])}" if first else ""


def omissions(assets: Collection[Asset]) -> Iterator[str]:
    """The rows, sensors and assets that are not being scored."""
    totals = tallies(assets)[0]
    yield from (f"Rows left out as {why}: {totals[why]:,}" for why in LEFT_OUT if totals[why])
    ready = [asset.monitor for asset in assets if asset.monitor.ready_]
    if unwatched := Counter(str(name) for monitor in ready for name in monitor.unwatched_):
        where = "" if len(assets) == 1 else " on some assets"
        yield f"Not watched{where}, for lack of values: {listed(list(unwatched))}"
    for sensor in Counter(name for asset in assets for name in asset.monitor.muted or ()):
        names = [asset.name or "" for asset in assets if sensor in (asset.monitor.muted or ())]
        yield f"Muted: {sensor}" + (f", on {listed(names)}" if len(names) < len(assets) else "")
    if waiting := [asset for asset in assets if not asset.monitor.ready_]:
        rows = getattr(waiting[0].monitor, "warmup_", 0)
        names = [asset.name for asset in waiting if asset.name and len(assets) > 1]
        which = f" of {listed(names)}" if names else f" of {rows:,} rows" if rows else ""
        yield f"Not scoring yet: the warm-up{which} is unfinished"


def advice(fleet: Fleet) -> list[str]:
    """Doubts about the baselines, and what to do about an event that stays."""
    lines, stays = [], False
    for asset in fleet.assets.values():
        cycle = coverage_doubt(asset.journal, asset.monitor.inputs or (), fleet.timing.kind)
        doubts = filter(None, [*asset.journal.doubts, cycle])
        lines += [f"{asset.name}: {doubt}" if asset.name else doubt for doubt in doubts]
        unanswered = (e for e in asset.open_events() if not fleet.answers.verdict(e))
        lengths = (asset.journal.length(e) for e in unanswered if e.kind in EXCURSIONS)
        stays |= any(length > asset.monitor.warmup_ for length in lengths)
    if len(lines) > _MOST_DOUBTS:
        lines[_MOST_DOUBTS:] = [f"Further doubts about warm-ups: {len(lines) - _MOST_DOUBTS:,}."]
    if stays:
        lines.append(
            "An event has outlasted a whole warm-up. If the plant has moved to a new operating "
            "point, say so: streampca answer --state FILE ID normal."
        )
    return lines


def outcome(verdict: Verdict) -> str:
    """Caught or missed, how soon, and by what."""
    event, remark = verdict.event, f" ({verdict.remark})" if verdict.remark else ""
    if not event or verdict.delay is None:
        return f"missed{remark}"
    delay = spelt_duration(verdict.delay) if verdict.has_seconds else f"{verdict.delay:,g}"
    how = "" if event.kind == "alarm" else f" as {event.kind}"
    where = f" on {event.asset}" if event.asset else ""
    return f"caught{how}{where} with a delay of {delay}{remark}: {listed(verdict.sensors, 3)}"


def score(fleet: Fleet, backtest: Backtest, verdicts: Sequence[Verdict]) -> str:
    (count, weekly), each = backtest.other_alarms(), " for each asset" if fleet.group else ""
    rate = "" if weekly is None else f", or {weekly:.3g} a week{each}"
    n_caught, by_chance = sum(v.caught for v in verdicts), sum(v.chance for v in verdicts)
    return (
        f"Caught {n_caught:,} of {counted(len(verdicts), 'incident')}, where the same events would "
        f"catch {by_chance:,.1f} by chance. Other alarms: {count:,}{rate}"
    )
