"""A fleet's findings in plain sentences, for the terminal and the report alike."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from streampca.monitor.events import direction
from streampca.plant.asset import LEFT_OUT, Asset
from streampca.plant.backtest import Backtest, Verdict
from streampca.plant.entries import Entry
from streampca.plant.fleet import Fleet
from streampca.streams.tables.cells import counted, listed, tidy
from streampca.streams.tables.timing.durations import spelt_duration

_OUTCOMES = {
    None: "and this is still open",
    "recovered": "and then it cleared",
    "superseded": "until a further fault came on top",
    "accepted": "until it was accepted as normal",
}
_WORTH_NAMING = 0.3  # of the blame


def when(row: int, time: str | None) -> str:
    return tidy(time) if time else f"row {row:,}"


def amount(value: float, unit: str = "") -> str:
    number = f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
    return f"{number} {unit}".strip()


def unit_of(fleet: Fleet, sensor: str) -> str:
    """From a row or column of units, or from a name such as `Flow (m3/h)`."""
    in_name = re.search(r"[(\[]([^()\[\]]{1,12})[)\]]$", sensor)
    return fleet.units.get(sensor) or (in_name[1] if in_name else "")


def peak(entry: Entry) -> str:
    return f"{entry.peak:.3g}{' sd' if entry.kind == 'drift' else ''}"


def blame(entry: Entry, most: int = 3) -> str:
    if entry.kind in ("stuck", "lost"):
        return tidy(entry.sensors[0])
    deviations = entry.deviations or [0.0] * len(entry.sensors)
    leaders = list(zip(entry.sensors, entry.shares, deviations, strict=True))[:most]
    return ", ".join(
        f"{tidy(sensor)} {share:.0%} {direction(deviation)}".strip()
        for sensor, share, deviation in leaders
    )


def extent(fleet: Fleet, entry: Entry) -> str:
    """How long an event has lasted: in time if that is known, and else in rows."""
    asset, timing = fleet.assets[entry.asset], fleet.timing
    end = asset.last.instant if entry.end_instant is None and asset.last else entry.end_instant
    if timing.step and timing.kind != "numbers" and end is not None and end >= entry.start_instant:
        return spelt_duration(end - entry.start_instant + timing.step)
    return counted(asset.journal.length(entry), "row")


def sentence(fleet: Fleet, entry: Entry) -> str:
    """What happened, in one sentence."""
    course = f"for {extent(fleet, entry)}, {_OUTCOMES[entry.outcome]}"
    if not entry.sensors:
        return f"The plant was away from normal {course}."
    if entry.kind in ("stuck", "lost"):
        what = "held one value" if entry.kind == "stuck" else "sent no value"
        return f"{tidy(entry.sensors[0])} {what} far longer than is usual for it, {course}."
    deviations = entry.deviations or [0.0] * len(entry.sensors)
    reference = "than expected" if entry.kind == "alarm" else "than in normal operation"
    if fleet.assets[entry.asset].journal.beneath(entry):
        reference = "than under the alarm before it"
    parts: list[str] = []
    for sensor, share, deviation in zip(entry.sensors[:2], entry.shares, deviations, strict=False):
        if not parts or share >= _WORTH_NAMING:
            size = amount(abs(deviation), unit_of(fleet, sensor))
            side = f"{size} {direction(deviation)}er" if deviation else "otherwise"
            parts.append(f"{tidy(sensor)} {'' if parts else 'read '}{side}")
    opening = ""
    if entry.onset_sensors and entry.onset_sensors[0] != entry.sensors[0]:
        first = f"{tidy(entry.onset_sensors[0])} {direction(entry.onset_deviations[0])}".strip()
        opening = f"It began with {first}; then "
    return f"{opening}{' and '.join(parts)} {reference} {course}."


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
    for kind in ("alarm", "drift") if totals["scored"] else ():
        share = f", {totals[kind] / totals['scored']:.1%} of {totals['scored']:,} scored rows"
        found = counted(counts[kind], "event") + share if counts[kind] else "none"
        yield f"{kind.title()}: {found}"
    for kind in ("stuck", "lost"):
        if counts[kind]:
            sensors = Counter(e.sensors[0] for a in assets for e in a.entries() if e.kind == kind)
            names = listed([tidy(name) for name, _ in sensors.most_common()], 8)
            yield f"{kind.title()}: {counted(counts[kind], 'event')}, in {names}"
    if counts["gap"]:
        lengths = [b - a for asset in assets for why, a, b in asset.journal.pauses if why == "gap"]
        has_length = lengths and fleet.timing.kind not in (None, "numbers")
        yield f"Gaps: {counts['gap']:,}" + (
            f", the longest {spelt_duration(max(lengths))}" if has_length else ""
        )
    if fleet.silences and is_whole:
        yield f"Silence: {counted(len(fleet.silences), 'event')}"
    if len(assets) == 1 and assets[0].monitor.n_modes_ > 1:
        yield f"Operating modes: {assets[0].monitor.n_modes_}"
    yield from omissions(fleet, assets)


def _period(assets: Sequence[Asset]) -> str:
    begun = [a for a in assets if a.last and a.last.time and len(a.journal.overview.table)]
    if not begun:
        return ""
    first = min(begun, key=lambda asset: asset.journal.overview.instant_of(0)).journal.first_time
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
    if waiting:
        rows = getattr(waiting[0].monitor, "warmup_", 0)
        names = [tidy(asset.name) for asset in waiting if asset.name and len(assets) > 1]
        which = f" of {listed(names)}" if names else f" of {rows:,} rows" if rows else ""
        yield f"Not scoring yet: the warm-up{which} is unfinished"


def advice(fleet: Fleet) -> str | None:
    for asset in fleet.assets.values():
        first = next((entry for entry in asset.open_entries() if entry.kind == "alarm"), None)
        while first and (before := asset.journal.beneath(first)):
            first = before
        if first and asset.journal.n_rows - first.start_row >= asset.monitor.warmup_:
            return (
                "An alarm has outlasted a whole warm-up. If the plant has moved to a new operating "
                "point, accept it: resume with --accept, or use --accept-after 12h."
            )
    return None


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
    return f"Caught {n_caught:,} of {total}. Other alarms: {count:,}{rate}"


def by_urgency(fleet: Fleet) -> list[Asset]:
    """Those with open events first, then by their rows in alarm."""

    def urgency(asset: Asset) -> tuple[int, ...]:
        kinds, journal = {entry.kind for entry in asset.open_entries()}, asset.journal
        return "alarm" in kinds, bool(kinds), journal.totals["alarm"], journal.counts.total()

    return sorted(fleet.assets.values(), key=urgency, reverse=True)
