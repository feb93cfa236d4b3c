"""A soft sensor: estimate a lab value every minute, from sensors that drift and glitch.

The plant is simulated. The lab reports once in half an hour, and a catalyst slowly ages.
"""

import numpy as np

import streampca as sp

MINUTES, LAB_INTERVAL = 12_000, 30


def plant():
    """Each minute's twelve sensors, and the true purity."""
    rng = np.random.default_rng(0)
    mixing, units = rng.normal(size=(3, 12)), 10.0 ** rng.integers(-2, 4, 12)
    state = np.zeros(3)  # feed rate, temperature and pressure
    for minute in range(MINUTES):
        state = 0.98 * state + 0.2 * rng.normal(size=3)
        sensors = (20 + state @ mixing + 0.1 * rng.normal(size=12)) * units
        sensors[rng.random(12) < 0.01] = np.nan
        if rng.random() < 0.002:
            sensors[rng.integers(12)] = -9999e3
        ageing = minute / MINUTES
        yield sensors, 95 + state @ [-0.8, 1.0 - ageing, 0.3] - 2 * ageing


def main():
    models = {"never forgetting": sp.PLS(), 'half_life="auto"': sp.PLS(half_life="auto")}
    errors = {name: [] for name in ("the last lab value", *models)}
    rng, last = np.random.default_rng(1), None
    for minute, (sensors, purity) in enumerate(plant()):
        if minute > 600:
            errors["the last lab value"].append(last - purity)
            for name, model in models.items():
                errors[name].append(model.predict_one(sensors) - purity)
        lab = purity + 0.05 * rng.normal() if minute % LAB_INTERVAL == 0 else None
        last = last if lab is None else lab
        for model in models.values():
            model.learn_one(sensors, lab)
    print("Mean absolute error in purity, in percentage points")
    for name, each in errors.items():
        print(f"  {name:<20} {np.abs(each).mean():.2f}")
    print(f"The half-life that leads is {model.half_life_:g} lab values.")


if __name__ == "__main__":
    main()
