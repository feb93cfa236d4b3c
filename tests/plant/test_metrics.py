import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streampca.plant import metrics_text
from tests.plant.tables import at, healthy, pumps, watched

ODD = 'pump "2" \\ {x="1"} ü'
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def text():
    faulty = healthy(700, seed=1)
    faulty.loc[650:, "flow"] += 10
    faulty.loc[10:19, "heat"] = 0
    return metrics_text(watched(pumps(**{"north": healthy(690), ODD: faulty}), running="heat>1"), 3)


def test_the_metrics_say_what_each_asset_is_doing(text):
    values = {
        (
            sample.name.removeprefix("streampca_"),
            *(v for _, v in sorted(sample.labels.items())),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert values["score_ratio", "north"] < 1 < values["score_ratio", ODD]
    assert (
        values["alarm", "north"],
        values["alarm", ODD],
        values["open_events", ODD, "alarm"],
    ) == (0, 1, 1)
    assert (values["rows_read_total", ODD], values["rows_skipped_total", ODD, "stopped"]) == (
        700,
        10,
    )
    assert values["rows_skipped_total", "", "unusable"] == 3
    assert values["last_row_timestamp_seconds", "north"] == pd.Timestamp(at(689)).timestamp()


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_metrics_and_the_example_rules(text):
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
    subprocess.run(["promtool", "check", "rules", EXAMPLES / "alert-rules.yml"], check=True)
    rules = (EXAMPLES / "alert-rules.yml").read_text("utf-8")
    assert all(f"# TYPE {name} " in text for name in re.findall(r"streampca_\w+", rules))
