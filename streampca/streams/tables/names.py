"""The names of columns: what they suggest (a time, a tag, an asset), and how to find them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from streampca.streams.tables import cells


def _test(words: str, prefix: str = r"(?:.*\.)?_?") -> Callable[[str], bool]:
    """A test of a whole name. By default it also passes the last part of a nested one."""
    pattern = re.compile(rf"{prefix}(?:{words})", re.IGNORECASE)
    return lambda name: bool(pattern.fullmatch(unicodedata.normalize("NFKC", name[:200])))


is_time = _test(
    r"(?:(?:date|local|utc|unix|elapsed|event|sample)?[ _/]?time(?:[ _]?stamp)?|date|ts|epoch"
    r"|zeit(?:stempel)?|uhrzeit|datum|temps|heure|fecha|hora|tempo|tijd|x_value|t_stamp|millis"
    r"|elapsed)(?:[ _](?:s|ms|us|ns|sec|min|h|utc|local)| ?[(\[].*[)\]])?",
    "",
)
mentions_time = _test(
    r"(?:time(?:stamp)?|ts|date(?:time)?|datum|epoch|zeit(?:stempel)?)(?:[\W_\d].*)?",
    r"(?:.*[\W_])?",
)
is_hhmm = _test(r"hhmm.*|hrmn|hour[ _/]?min.*|time|zeit|uhrzeit|heure|hora|tijd", "")
is_index = _test(r"#|id|index|no\.?|row|sample|step|unnamed: 0|(?-i:t)", "")
is_stored_index = _test(r"__(?:index_level_\d+|null_dask_index)__", "")
is_counter = _test(
    r"(?:record|rec|row|index|idx|id|no\.?|nr\.?|seq|sequence|counter|sample|scan|cycle|#)"
    r"(?:[ _-]?(?:id|no\.?|nr\.?|number|index))?"
)

_ID = r"(?:[ _-]?(?:id|name|no\.?|nr\.?|number|code|path|index))"
_TAGS = "tag|signal|variable|metric|point|parameter|field|messstelle"
_MACHINES = "asset|machine|device|equipment|unit|engine|vehicle|anlage|maschine"
_PARTS = "turbine|inverter|well|host|pump|motor|compressor|serial"
_PLACES = "site|station|line|plant|location|node|meter"
is_surely_tag = _test(f"(?:{_TAGS}){_ID}?")
is_tag = _test(f"(?:{_TAGS}|sensor|channel|topic|entity|item|name|key){_ID}?")
is_asset = _test(f"(?:{_MACHINES}|{_PARTS}){_ID}?|(?:{_PLACES}){_ID}")
is_asset_number = _test(f"(?:{_MACHINES}){_ID}?|(?:{_PARTS}|{_PLACES}){_ID}")
is_asset_word = _test(rf"(?:{_MACHINES}|{_PARTS})(?:[ _#-]+\w{{1,6}}|\d+|(?-i:[A-Z]))")
is_address = _test(rf"id|addr|address|mac|(?:sensor|channel|slave|sender|source|logger){_ID}")
is_value = _test("value|val|v|avg|average|mean|reading|result|wert|messwert|valeur|valor")
is_statistic = _test(r"(?:.*[ _])?(?:min|max|minimum|maximum|std\w*|count|sum|raw)(?:[ _].*)?")
is_unit = _test("units?|uom|eu|eng(?:ineering)?[ _]?units?|einheit|unit_of_measure(?:ment)?")
is_quality = _test(
    "(?:quality|qual|q|status|flag|valid|good|questionable|qualität)(?:[ _]?(?:code|flag))?"
)
is_remark = _test("(?:comment|note|remark|annotation|event|marker|message|kommentar)s?", "")
is_category = _test("status|state|mode|note|comment|remark|label|class|shift|phase|product")
is_state = _test("on|off|run|running|stop|stopped|idle|standby|true|false|open|closed|auto|manual")
_GOOD = "good.*|ok|okay|valid|normal|gut"
_BAD = "bad.*|uncertain.*|questionable|suspect|doubtful|stale|schlecht|ungültig|fault|nok|not ok"
is_good, is_bad = _test(_GOOD), _test(_BAD)
is_verdict = _test(rf"{_GOOD}|{_BAD}|192(?:\.0)?", "")  # 192 is OPC's good
is_unit_word = _test(
    r"[(\[].*[)\]]|\W+|[^ (\[]{0,8}[/%°][^ ]{0,8}|units?:?|(?:deg|°) ?[cfkt]?|[hms:]{5,}"
    r"|[kmμcg]?(?:[acfgjklmnstvwh]|pa[ag]?|bar[ag]?|hz|wh|va|nm|ohm|mol|m[23])"
    r"|psi[ag]?|rpm|pp[mb]|ph|gpm|min|sec|pct|mmhg|ft|lbs?|#?yr|mo|dy|hr|nmi|mph|kn?ts?",
    "",
)


def is_key(name: str) -> bool:
    return is_tag(name) or is_asset(name) or is_address(name) or is_quality(name)


def column_names(model: Any) -> list[str]:
    """The columns that a model learned: by name if they were saved, else column1, column2, ..."""
    width = getattr(model, "n_features_in_", 0)
    names = getattr(model, "feature_names", None) or model.metadata.get("columns")
    names = names or list(getattr(model, "feature_names_in_", ()))
    if not isinstance(names, list | tuple) or len(names) != (width or len(names)):
        names = [""] * width
    return [cells.tidy(str(name)) or f"column{number}" for number, name in enumerate(names, 1)]


def is_positional(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"column\d+", name) for name in names)


class Finder:
    """Finds columns by name, forgiving case and spacing where that leaves no doubt."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self._loose = names, defaultdict[str, list[str]](list)
        for name in names:
            self._loose[cells.folded(name)].append(name)

    def named(self, name: str) -> list[str]:
        found = self._loose.get(cells.folded(name), [])
        return [name] if name in found else found

    def all_named(self, names: Iterable[str]) -> set[str]:
        return {found for name in names for found in self.named(name)}

    def parts(self, patterns: Iterable[str]) -> list[str]:
        """The patterns, with lists taken apart."""
        lists = ([each] if self.named(each) else each.split(",") for each in patterns)
        return [part for parts in lists for part in parts if part.strip()]

    def matching(self, patterns: Iterable[str], strict: bool = True) -> list[str]:
        """The columns for names, wildcards such as `TI*`, and positions such as `column3`."""
        found: list[str] = []
        for part in self.parts(patterns):
            key = cells.folded(part)
            like = self.named(part) or [
                name
                for number, name in enumerate(self.names, 1)
                if key in ("*", f"column{number}") or fnmatchcase(cells.folded(name), key)
            ]
            if strict and not like:
                near = get_close_matches(part.strip(), self.names, n=1)
                there = f"there are {cells.listed(self.names, 8)}"
                hint = f"did you mean {near[0]}?" if near else there
                raise cells.TableError(f"there is no column {cells.quoted(part)}; {hint}")
            found += like
        return list(dict.fromkeys(found))

    def outright(self, patterns: Iterable[str]) -> list[str]:
        """The columns that are named without wildcards: `TI*` is not meant for `time`."""
        plain = [p for p in self.parts(patterns) if self.named(p) or not set(p) & set("*?[")]
        return self.matching(plain, strict=False)

    def one(self, name: str) -> str:
        if len(found := self.matching([name])) != 1:
            raise cells.TableError(f"{cells.quoted(name)} must name one column, not {len(found)}")
        return found[0]
