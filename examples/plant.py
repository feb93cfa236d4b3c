"""Run `streampca monitor` on a SIMULATED plant with three planted faults.

The data are made here, and written as a historian might export them: with a title, a row of
units, semicolons, decimal commas, the odd `Bad`, and 40 minutes that the historian missed.
"""

import shlex
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from streampca.cli import main

N_ROWS = 2880  # two days, a row a minute
OUTAGE = range(1260, 1300)
START = datetime(2025, 3, 3)
# Each tag's unit, usual value, and response to the feed rate and to the weather.
TAGS = {
    "FI101": ("m³/h", 120.0, 3.0, 0.0),
    "FI102": ("m³/h", 118.0, 2.9, 0.1),
    "TI201": ("°C", 182.0, -1.2, 0.8),
    "TI202": ("°C", 64.0, 0.9, 1.1),
    "TI203": ("°C", 21.0, 0.0, 1.5),
    "PI301": ("bar", 8.5, 0.2, 0.05),
    "PI302": ("bar", 3.2, 0.08, -0.03),
    "LI401": ("%", 55.0, 2.0, -1.0),
}


def simulate() -> np.ndarray:
    rng = np.random.default_rng(0)
    usual, *responses = np.array([tag[1:] for tag in TAGS.values()]).T
    causes = lfilter([0.44], [1, -0.9], rng.normal(size=(N_ROWS, 2)), axis=0)
    spread = np.hypot(*responses)
    rows = usual + causes @ responses + 0.1 * spread * rng.normal(size=(N_ROWS, len(TAGS)))
    column = list(TAGS).index
    rows[900:1020, column("FI102")] -= 5  # a leak between the flow meters, 15:00 to 17:00
    rows[1560:1680, column("LI401")] = rows[1560, column("LI401")]  # frozen, 02:00 to 04:00
    rows[2160:, column("TI202")] += np.linspace(0, 6, N_ROWS - 2160)  # fouling, from 12:00
    rows[rng.random(rows.shape) < 0.001] = np.nan
    return rows


def export(rows: np.ndarray, path: Path) -> None:
    lines = ["SIMULATED DATA, not from a real plant", "", ";".join(["Time", *TAGS])]
    lines.append(";".join(["", *(tag[0] for tag in TAGS.values())]))
    for minute, row in enumerate(rows):
        if minute in OUTAGE:
            continue
        cells = ["Bad" if np.isnan(value) else f"{value:.3f}".replace(".", ",") for value in row]
        lines.append(";".join([f"{START + timedelta(minutes=minute):%d.%m.%Y %H:%M}", *cells]))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


INCIDENTS = """start,end,name,sensors
03.03.2025 15:00,03.03.2025 17:00,Leak after FI101,FI10*
04.03.2025 02:00,04.03.2025 04:00,Level gauge frozen,LI401
04.03.2025 12:00,04.03.2025 23:59,Cooler fouling,TI202
"""

if __name__ == "__main__":
    Path("output").mkdir(exist_ok=True)
    data, incidents = Path("output/simulated-plant.csv"), Path("output/incidents.csv")
    export(simulate(), data)
    incidents.write_text(INCIDENTS, encoding="utf-8")
    command = ["monitor", str(data), "--warmup", "10h", "--incidents", str(incidents)]
    command += ["--report", "output/simulated-plant.html"]
    print("A simulated plant: FI102 leaks, LI401 freezes, and TI202 creeps upwards.")
    print("$ streampca", shlex.join(command))
    if status := main(command):
        raise SystemExit(status)
    print("\nOpen output/simulated-plant.html in a browser.")
