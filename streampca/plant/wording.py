"""A fleet's findings in plain sentences, for the terminal and the report alike."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from streampca.monitor import Event
from streampca.plant.answers import Answer
from streampca.plant.asset import Asset
from streampca.plant.backtest import Backtest, Verdict
from streampca.plant.baseline import coverage_doubt
from streampca.plant.fleet import Fleet
from streampca.plant.journal import LEFT_OUT
from streampca.plant.notices import EXCURSIONS, FEED_FAULTS, OUTCOMES, SENSOR_FAULTS, n_leaders
from streampca.streams.tables.cells import counted, listed, tidy
from streampca.streams.tables.timing.durations import spelt_duration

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
    if 1e-6 <= abs(value) < 1e15:  # engineers do not read exponents
        decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
        number = f"{value:,.{decimals}f}"
        number = number.rstrip("0").rstrip(".") if decimals else number
    else:
        number = f"{value:.{digits}g}"
    return f"{number} {unit}".strip()


def unit_of(fleet: Fleet, sensor: str) -> str:
    """From a row or column of units, or from a name such as `Flow (m3/h)`."""
    in_name = re.search(r"[(\[]([^()\[\]]{1,12})[)\]]$", sensor)
    return fleet.units.get(sensor) or (in_name[1] if in_name else "")


def deviation(fleet: Fleet, sensor: str, size: float, expected: float = math.nan) -> str:
    """Such as "12.4 m³/h below its expected 120"."""
    if not size:
        return "away from normal"
    value = amount(expected, beside=size) if math.isfinite(expected) else "value"
    side = "above" if size > 0 else "below"
    return f"{amount(abs(size), unit_of(fleet, sensor))} {side} its expected {value}"


def finding(fleet: Fleet, event: Event) -> str:
    """What is wrong, or was: such as "FI102 is 12.4 below its expected 120"."""
    has_ended = event.end is not None
    if event.kind in _STATES:
        return " ".join([*map(tidy, event.sensors), _STATES[event.kind][has_ended]])
    verb = "was" if has_ended else "is"
    leaders = zip(event.sensors, event.deviations, event.expected, strict=True)
    parts = [
        f"{tidy(sensor)} {verb} {deviation(fleet, sensor, size, expected)}"
        for sensor, size, expected in list(leaders)[: min(n_leaders(event.shares), 2)]
    ]
    return ", and ".join(parts) or f"The plant {verb} away from normal"


def extent(fleet: Fleet, event: Event) -> str:
    """How long an event has lasted: in time if that is known, and else in rows."""
    if event.kind in FEED_FAULTS:
        return spelt_duration(event.peak) if event.peak else ""
    asset, timing = fleet.assets[event.asset], fleet.timing
    end = asset.last.instant if event.end_instant is None and asset.last else event.end_instant
    if timing.step and timing.kind != "numbers" and end is not None and end >= event.start_instant:
        return spelt_duration(end - event.start_instant + timing.step)
    return counted(asset.journal.length(event), "row")


def trend(fleet: Fleet, event: Event) -> str:
    """An event's size is its mean. This adds the present size, if that is clearly another."""
    if event.end is not None or event.kind not in EXCURSIONS or not event.sensors:
        return ""
    sensor, journal = event.sensors[0], fleet.assets[event.asset].journal
    if sensor not in journal.names or journal.length(event) <= _LATELY:
        return ""
    size, expected = journal.recent.lately(journal.names.index(sensor), _LATELY)
    differs = size and abs(size - event.deviations[0]) > abs(event.deviations[0]) / 4
    return (
        f" That is on average; lately {tidy(sensor)} is {deviation(fleet, sensor, size, expected)}."
        if differs
        else ""
    )


def sentence(fleet: Fleet, event: Event) -> str:
    """What happened, for how long, and how it ended."""
    length, onset = extent(fleet, event), ""
    if event.onset_sensors[:1] not in ((), event.sensors[:1]):
        onset = f" It began with {tidy(event.onset_sensors[0])}."
    course = f"{' for ' * bool(length)}{length}, {OUTCOMES[event.outcome]}"
    if event.end is None:
        course = f", for {length} so far" if length and event.kind not in FEED_FAULTS else ""
    return f"{finding(fleet, event)}{course}.{trend(fleet, event)}{onset}"


def answered(answer: Answer) -> str:
    what = "Undone" if answer.verdict == "undo" else f"Answered {answer.verdict}"
    return tidy(f"{what} at {answer.time}{': ' * bool(answer.note)}{answer.note}")


def ranked(fleet: Fleet, events: Sequence[Event]) -> list[Event]:
    """The open events first, and then by size times length. A feed that fails hides all else."""

    def rank(event: Event) -> tuple[bool, float]:
        if event.kind in FEED_FAULTS:
            return event.end is None, math.inf if event.end is None else 0.0
        return fleet.assets[event.asset].journal.rank(event)

    return sorted(events, key=rank, reverse=True)


def findings(fleet: Fleet, assets: Sequence[Asset] | None = None) -> Iterator[str]:
    """The summary's sentences."""
    is_whole, assets = assets is None, list(fleet.assets.values() if assets is None else assets)
    totals: Counter[str] = sum((asset.journal.totals for asset in assets), Counter())
    counts: Counter[str] = sum((asset.journal.counts for asset in assets), Counter())
    n_rows = sum(asset.journal.n_rows for asset in assets)
    size = f"{counted(n_rows, 'row')} of {counted(len(fleet.names), 'sensor')}"
    yield (
        size
        + (f" on {counted(len(assets), 'asset')}" if fleet.group and is_whole else "")
        + _period(assets)
    )
    for kind in EXCURSIONS if totals["scored"] else ():
        share = f", {totals[kind] / totals['scored']:.1%} of {totals['scored']:,} scored rows"
        found = counted(counts[kind], "event") + share if counts[kind] else "none"
        yield f"{kind.title()}: {found}"
    for kind in SENSOR_FAULTS:
        if counts[kind]:
            sensors = Counter(e.sensors[0] for a in assets for e in a.events() if e.kind == kind)
            names = listed([tidy(name) for name, _ in sensors.most_common()], 8)
            yield f"{kind.title()}: {counted(counts[kind], 'event')}, in {names}"
    if counts["gap"]:
        lengths = [b - a for asset in assets for why, a, b in asset.journal.pauses if why == "gap"]
        has_length = lengths and fleet.timing.kind not in (None, "numbers")
        yield f"Gaps: {counts['gap']:,}" + (
            f", the longest {spelt_duration(max(lengths))}" if has_length else ""
        )
    for kind, count in Counter(e.kind for e in fleet.feed_events if is_whole).items():
        yield f"{kind.title()}: {counted(count, 'event')}"
    if len(assets) == 1 and assets[0].monitor.n_modes_ > 1:
        yield f"Operating modes: {assets[0].monitor.n_modes_}"
    yield from omissions(fleet, assets)


def _period(assets: Sequence[Asset]) -> str:
    starts = {a: a.journal.overview.stretches().starts for a in assets if a.last and a.last.time}
    if not (begun := [asset for asset in starts if len(starts[asset])]):
        return ""
    first = min(begun, key=lambda asset: starts[asset][0]).journal.first_time
    last = max((asset.last.instant, asset.last.time) for asset in begun if asset.last)[1]
    return f", {tidy(first)} to {tidy(last)}" if first else f", to {tidy(last)}"


def omissions(fleet: Fleet, assets: Sequence[Asset] | None = None) -> Iterator[str]:
    """The rows, sensors and assets that are not being scored."""
    assets = list(fleet.assets.values() if assets is None else assets)
    for why in LEFT_OUT:
        if n_rows := sum(asset.journal.totals[why] for asset in assets):
            yield f"Rows left out as {why}: {n_rows:,}"
    ready = [asset.monitor for asset in assets if asset.monitor.ready_]
    waiting = [asset for asset in assets if not asset.monitor.ready_]
    if unwatched := Counter(str(name) for monitor in ready for name in monitor.unwatched_):
        where = "" if len(assets) == 1 else " on some assets"
        yield f"Not watched{where}, for lack of values: {listed(list(map(tidy, unwatched)))}"
    muted = Counter(str(name) for asset in assets for name in asset.monitor.muted or ())
    for sensor, count in muted.items():
        muted_on = [tidy(a.name or "") for a in assets if sensor in (a.monitor.muted or ())]
        yield f"Muted: {tidy(sensor)}" + (f", on {listed(muted_on)}" if count < len(assets) else "")
    if waiting:
        rows = getattr(waiting[0].monitor, "warmup_", 0)
        names = [tidy(asset.name) for asset in waiting if asset.name and len(assets) > 1]
        which = f" of {listed(names)}" if names else f" of {rows:,} rows" if rows else ""
        yield f"Not scoring yet: the warm-up{which} is unfinished"


def advice(fleet: Fleet) -> list[str]:
    """Doubts about the baselines, and what to do about an event that stays."""
    lines, stays = [], False
    for asset in fleet.assets.values():
        cycle = coverage_doubt(asset.journal, asset.monitor.inputs or (), fleet.timing.kind)
        doubts = filter(None, [*asset.doubts, cycle])
        lines += [f"{tidy(asset.name)}: {doubt}" if asset.name else doubt for doubt in doubts]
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
    remark = f" ({verdict.remark})" if verdict.remark else ""
    if not verdict.event or verdict.delay is None:
        return f"missed{remark}"
    event = verdict.event
    delay = spelt_duration(verdict.delay) if verdict.has_seconds else f"{verdict.delay:,g}"
    how = "" if event.kind == "alarm" else f" as {event.kind}"
    where = f" on {tidy(event.asset)}" if event.asset else ""
    sensors = listed([tidy(name) for name in verdict.sensors], 3)
    return f"caught{how}{where} with a delay of {delay}{remark}: {sensors}"


def score(backtest: Backtest, verdicts: Sequence[Verdict], is_fleet: bool) -> str:
    count, weekly = backtest.other_alarms()
    rate = "" if weekly is None else f", or {weekly:.3g} a week{' for each asset' * is_fleet}"
    n_caught = sum(verdict.caught for verdict in verdicts)
    total = counted(len(verdicts), "incident")
    by_chance = sum(verdict.chance for verdict in verdicts)
    return (
        f"Caught {n_caught:,} of {total}, where the same events would catch {by_chance:,.1f} by "
        f"chance. Other alarms: {count:,}{rate}"
    )


def by_urgency(fleet: Fleet) -> list[Asset]:
    """In the order of each one's worst event."""

    def worst(asset: Asset) -> tuple[bool, float]:
        return max(map(asset.journal.rank, asset.events()), default=(False, 0.0))

    return sorted(fleet.assets.values(), key=worst, reverse=True)
