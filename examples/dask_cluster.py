"""Learn simulated rows on two worker processes, without ever gathering the rows in one place."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import streampca
from streampca.adapters.dask import learn

CENTRES = np.random.default_rng(0).normal(size=(4, 30))


def simulate(n_rows):
    """Four classes, one after another, so that no partition has them all."""
    y = da.arange(n_rows, chunks=25_000) * len(CENTRES) // n_rows
    noise = da.random.default_rng(1).normal(size=(n_rows, 30), chunks=(25_000, 30))
    return (y[:, None] == np.arange(len(CENTRES))) @ CENTRES + noise, y


if __name__ == "__main__":
    X, y = simulate(400_000)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        model = learn(streampca.LDA(), X, y)
    print(f"Learned {model.n_samples_seen_:,} simulated rows in {X.npartitions} partitions")
    print("Each class's share:", model.priors_.round(2))
    print("The classes predicted for the true centres:", model.predict_many(CENTRES))
