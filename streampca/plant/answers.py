"""What operators have said of events, and what that does to a monitor."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from streampca.monitor import Event
from streampca.plant.asset import Asset
from streampca.plant.notices import EXCURSIONS

VERDICTS = ("normal", "seen", "fault", "undo")
_FINAL = {"normal": "was answered normal", "fault": "is confirmed as a fault"}
_MOST_KEPT = 2000
_LONGEST_NOTE = 2000  # characters


class Answer(NamedTuple):
    """One answer to an event.

    Attributes:
        event: The event's id.
        verdict: "normal", "seen" or "fault"; or "undo", which takes back the answer before it.
        time: When it took effect, by the computer's clock, in ISO 8601.
    """

    event: str
    verdict: str
    note: str
    time: str


class Answers:
    """The latest answers, oldest first; and by event id those `standing`, which are not undone."""

    def __init__(self, log: list[Answer]) -> None:
        self._keep(log)

    def _keep(self, log: list[Answer]) -> None:
        self.log = log[-_MOST_KEPT:]
        latest = {answer.event: answer for answer in self.log}
        self.standing = {key: each for key, each in latest.items() if each.verdict != "undo"}

    def verdict(self, event: Event) -> str | None:
        return self.standing[event.id].verdict if event.id in self.standing else None

    def faults(self, asset: Asset | None) -> list[Event]:
        """The asset's events that are confirmed as faults."""
        events = asset.events() if asset and self.standing else []
        return [event for event in events if self.verdict(event) == "fault"]

    def give(self, event: Event, asset: Asset | None, verdict: str, note: str) -> str:
        """Carry an answer out, or raise `ValueError` and change nothing. Returns what was done."""
        if verdict not in VERDICTS:
            raise ValueError(f"the answer must be one of {', '.join(VERDICTS)}, not {verdict!r}")
        if not isinstance(note, str) or len(note) > _LONGEST_NOTE:
            raise ValueError(f"a note must be text of at most {_LONGEST_NOTE:,} characters")
        before, asset = self.verdict(event), asset if event.kind in EXCURSIONS else None
        if verdict == "undo":
            done = _undo(event, asset, before)
        elif verdict == before:
            note = note or self.standing[event.id].note
            done = f"{event.id} was already answered {verdict}, so only the answer is noted again."
        elif before in _FINAL:
            raise ValueError(f"{event.id} {_FINAL[before]}; undo that answer first")
        elif verdict == "normal":
            done = self._teach(event, asset)
        elif verdict == "fault":
            with suppress(ValueError):  # a monitor cannot learn an event that it has forgotten
                if asset:
                    asset.monitor.confirm(asset.number_of(event))
            done = f"{event.id} is confirmed as a fault, and will not be learned."
        else:
            done = f"{event.id} is acknowledged. Nothing was learned."
        now = datetime.now().astimezone().isoformat(" ", "seconds")
        self._keep([*self.log, Answer(event.id, verdict, note, now)])
        return done

    def _teach(self, event: Event, asset: Asset | None) -> str:
        if asset is None:
            way_out = f"answer seen to {event.id}" + ", or mute its sensor" * bool(event.sensors)
            raise ValueError(f"only an alarm or a drift can be learned as normal; {way_out}")
        # While a confirmed fault stands, any other event since its start has it in its rows.
        for fault in self.faults(asset):
            stands = fault.end is None and fault.kind in EXCURSIONS
            if stands and (event.end is None or event.end >= fault.start):
                why = f"{event.id} has rows of {fault.id}, which is confirmed as a fault"
                raise ValueError(f"{why}; undo that answer first")
        try:
            asset.monitor.accept(asset.number_of(event))
        except ValueError:
            raise ValueError(
                f"the rows of {event.id} are no longer held, or are a confirmed fault's; "
                "to teach old rows, run the monitor on their export with --healthy"
            ) from None
        whom = f" for {asset.name} alone" if asset.name else ""
        return f"The rows of {event.id} are learned as normal{whom}."


def _undo(event: Event, asset: Asset | None, before: str | None) -> str:
    if before is None:
        raise ValueError(f"{event.id} has no answer to undo")
    try:
        if asset and before != "seen":
            asset.monitor.retract(asset.number_of(event))
    except ValueError:
        if before == "normal":
            way_out = "a new baseline forgets it: streampca set --rebaseline"
            raise ValueError(f"the answer to {event.id} is too old to undo; {way_out}") from None
    unlearned = " Its rows are unlearned, and will be flagged again." * (before == "normal")
    return f"The answer {before} to {event.id} is undone.{unlearned}"
