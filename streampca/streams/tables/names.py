"""What the name of a column, or a word in it, suggests: a time, a tag, an asset, a quality."""

import re
import unicodedata
from collections.abc import Callable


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


def is_key(name: str) -> bool:
    return is_tag(name) or is_asset(name) or is_address(name) or is_quality(name)


is_state = _test("on|off|run|running|stop|stopped|idle|standby|true|false|open|closed|auto|manual")
is_good = _test("good.*|ok|okay|valid|normal|gut")
is_bad = _test(
    "bad.*|uncertain.*|questionable|suspect|doubtful|stale|schlecht|ungültig|fault|nok|not ok"
)
is_unit_word = _test(
    r"[(\[].*[)\]]|\W+|[^ (\[]{0,8}[/%°][^ ]{0,8}|units?:?|(?:deg|°) ?[cfkt]?|[hms:]{5,}"
    r"|[kmμcg]?(?:[acfgjklmnstvwh]|pa[ag]?|bar[ag]?|hz|wh|va|nm|ohm|mol|m[23])"
    r"|psi[ag]?|rpm|pp[mb]|ph|gpm|min|sec|pct|mmhg|ft|lbs?|#?yr|mo|dy|hr|nmi|mph|kn?ts?",
    "",
)
