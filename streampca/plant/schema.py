"""The saved names of a fleet, and the form that each field must have. This is its file format."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from streampca.core.record import Fields, Record
from streampca.monitor import Event
from streampca.plant import journal, notices
from streampca.plant.answers import VERDICTS, Answer, Answers
from streampca.plant.settings import Settings
from streampca.streams.tables import DAY, LastRow

# Names, several to a key, and their form: a method of `Fields`, a tuple of the values allowed,
# one of the three classes below, or a list of one `Part` for any number of those.
Forms = dict[str, Any]


@dataclass
class Part:
    """An object, whose attributes of these names are saved and then passed to `build`."""

    build: Callable[..., Any]
    forms: Forms


@dataclass
class Maybe:
    form: Any


@dataclass
class ByName:
    """A dict whose keys come from the data."""

    form: Any
    build: Callable[[Record], Any] = dict


def written(source: Any, forms: Forms) -> Record:
    return {n: _plain(getattr(source, n), form) for key, form in forms.items() for n in key.split()}


def _plain(value: Any, form: Any) -> Any:
    match form:
        case Maybe(inner) if value is not None:
            return _plain(value, inner)
        case Part(_, forms):
            return written(value, forms)
        case ByName(inner):  # the thread that reads a table may be adding to it
            return {name: _plain(item, inner) for name, item in list(value.items())}
        case [Part(_, forms)]:
            return [written(item, forms) for item in value]
    return list(value) if isinstance(value, tuple | list) else value


def read(saved: Fields, forms: Forms) -> Record:
    return {n: _field(saved, n, form) for key, form in forms.items() for n in key.split()}


def _field(saved: Fields, name: str, form: Any) -> Any:
    match form:
        case Maybe(inner):
            return _field(saved, name, inner) if saved.has(name) else None
        case Part(build, forms):
            return build(**read(saved.part(name), forms))
        case ByName(inner, build):
            part = saved.part(name)
            return build({key: _field(part, key, inner) for key in part.names()})
        case [Part(build, forms)]:
            return [build(**read(part, forms)) for part in saved.parts(name)]
    return saved.choice(name, form) if isinstance(form, tuple) else form(saved, name)


def _floats(*shape: Any, least: float = -1e200, most: float = 1e200, missing: bool = False) -> Any:
    return partial(Fields.floats, shape=shape, least=least, most=most, missing=missing)


def _aligned(build: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """`build`, if these fields are equally long."""

    def checked(**fields: Any) -> Any:
        if len({len(fields[name]) for name in names}) > 1:
            raise ValueError(f"{', '.join(names)} must be equally long")
        return build(**fields)

    return checked


def _event(**fields: Any) -> Event:
    if len({fields[name] is None for name in ("end", "end_time", "end_instant")}) > 1:
        raise ValueError("an event's end must go with its end_time and end_instant")
    if fields["kind"] in notices.SENSOR_FAULTS and not fields["sensors"]:
        raise ValueError("an event of a sensor must name it")
    fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Event(**fields)


_TEXT, _ROW = partial(Fields.value, kind=str), partial(Fields.integer, least=-1, most=10**14)
_READINGS = _floats(None, 3, None, missing=True)
_EVENT = {
    "id start_time": _TEXT,
    "asset end_time": Maybe(_TEXT),
    "outcome": tuple(notices.OUTCOMES),
    "start peak_row reported": _ROW,  # a feed may be silent before its first row
    "end": Maybe(_ROW),
    "start_instant peak": Fields.number,
    "end_instant": Maybe(Fields.number),
    "sensors onset_sensors": Fields.texts,
    "shares deviations onset_shares onset_deviations": Fields.numbers,
    "expected": partial(Fields.numbers, missing=True),
}
_CHECKED_EVENT = _aligned(_event, "sensors", "shares", "deviations", "expected")
_STRETCHES = {
    "first_rows": _floats(None, least=0, most=1e14),
    "starts ends": _floats(None, least=-1e150, most=1e150),
    "scores": partial(Fields.floats, shape=(None,), missing=True, infinite=True),
    "modes": _floats(None, least=0, most=1e6, missing=True),
    "least greatest": _floats(None, None, missing=True),
    "sums": _READINGS,
}
_OVERVIEW = {
    "most length": partial(Fields.integer, least=1),
    "stretches": Part(_aligned(journal.Stretches, *journal.Stretches._fields), _STRETCHES),
}
_RECENT = {"last_row": _ROW, "times": Fields.texts, "instants": _floats(None), "values": _READINGS}
_EVIDENCE = {
    "sensors": Fields.texts,
    "first_row": _ROW,
    "times": partial(Fields.texts, count=2),
    "values": _floats(range(1, 200), 3, None, missing=True),
}
_PAUSE = {"why": (*journal.LEFT_OUT, "gap"), "start end": Fields.number}
_LAST = {"time": _TEXT, "instant": Fields.number, "values": _floats(None, missing=True)}
_LAST["offset"] = partial(Fields.number, least=-DAY, most=DAY)
JOURNAL = {
    "n_read": Fields.integer,
    "last": Maybe(Part(LastRow, _LAST)),
    "landmarks": _floats(None, range(2, 10**6), missing=True),
    "is_running has_paused": Fields.flag,
    "doubts": Fields.texts,
    "first_time": _TEXT,
    "totals counts": ByName(Fields.integer, Counter),
    "score": Maybe(Fields.number),
    "ended": [Part(_CHECKED_EVENT, _EVENT | {"kind": notices.ASSET_KINDS})],
    "onsets": [Part(journal.Onset, {"row": _ROW, "time": _TEXT, "instant": Fields.number})],
    "evidence": ByName(Part(journal.Evidence, _EVIDENCE)),
    "pauses": [Part(journal.Pause, _PAUSE)],
    "offsets": _floats(None, 2),
    "overview": Part(journal.Overview, _OVERVIEW),
    "recent": Part(_aligned(journal.RecentRows, "times", "instants", "values"), _RECENT),
}
_ANSWER = Part(Answer, {"event note time": _TEXT, "verdict": VERDICTS})
PLANT = {
    "settings": Part(Settings, {"reading monitor pending": ByName(Fields.value)}),
    "units": ByName(_TEXT),
    "codes": ByName(Fields.numbers),
    "taught compared": Fields.texts,
    "has_peers": Fields.flag,
    "feed_events": [Part(_CHECKED_EVENT, _EVENT | {"kind": notices.FEED_FAULTS})],
    "answers": Part(Answers, {"log": [_ANSWER]}),
    "replies": ByName(partial(Fields.texts, count=2)),
}
