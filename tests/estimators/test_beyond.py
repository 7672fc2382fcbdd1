"""Beyond memory and one machine: rows on disk, and a Dask cluster."""

import os
import pickle
import signal
import threading
from concurrent.futures import CancelledError
from itertools import count

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

from rbmkit import RBM
from rbmkit.data import batches, chunks, disk
from rbmkit.models.rbm import native
from rbmkit.models.rbm.distributed import rounds, shards
from rbmkit.objectives import weighted_gradient

# Even with no dashboard, a scheduler serves HTTP, by default on a port that another may hold.
LOCAL = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": 100,
}


@pytest.fixture(scope="module")
def by_class(digits):
    return digits.train[np.argsort(digits.train_labels, kind="stable")].repeat(4, axis=0)


@pytest.fixture(params=["memory map", "zarr", "dask"])
def on_disk(request, tmp_path, monkeypatch):
    for name, value in [
        ("MAX_LOADED_BYTES", 0),
        ("CHUNK_BYTES", 2**14),
        ("MIN_SAMPLE_ROWS", 9),
        ("SAMPLE_CELLS", 1),
    ]:
        monkeypatch.setattr(chunks, name, value)
    monkeypatch.setattr(disk, "BLOCK_BYTES", 64)
    monkeypatch.setattr(batches, "WINDOW_BLOCKS", 128)

    def store(X):
        np.save(tmp_path / "X.npy", X)
        if request.param == "zarr":
            return zarr.array(X, chunks=(700, 50), store=str(tmp_path / "X.zarr"))
        stored = np.load(tmp_path / "X.npy", "r")
        return da.from_array(stored, (700, 50)) if request.param == "dask" else stored

    return store


def test_sorted_rows_on_disk_train_as_well_as_in_memory(on_disk, by_class, digits):
    X = on_disk(by_class)
    streamed, loaded = (RBM(12, n_iter=15, random_state=0).fit(rows) for rows in (X, by_class))
    # The difference between two fits has a standard deviation of 0.12 over seeds.
    assert streamed.score(digits.test) > loaded.score(digits.test) - 4 * 0.12
    assert_array_equal(streamed.transform(X), streamed.transform(by_class))
    assert streamed.score(X) == streamed.score(by_class)


class BatchRecorder:
    """An objective that learns nothing, and keeps the number that each row spells in binary."""

    def __init__(self):
        self.batches = []

    def init(self, model, data, key):
        return None

    def step(self, model, batch, state, key):
        self.batches.append(batch @ 2 ** np.arange(batch.shape[1]))
        return weighted_gradient(model, batch, np.zeros(len(batch))), state


def test_an_epoch_on_disk_has_every_row_once_and_mixed(on_disk):
    X = (np.arange(5000)[:, None] >> np.arange(13) & 1).astype(np.uint8)
    RBM(2, method=(recorder := BatchRecorder()), n_iter=1, random_state=0).fit(on_disk(X))
    assert_array_equal(np.sort(np.concatenate(recorder.batches)), np.arange(5000))
    assert np.std([batch.mean() for batch in recorder.batches]) < 300


def test_periodic_rows_and_many_categories_on_disk_are_seen(on_disk, rng, monkeypatch):
    monkeypatch.setattr(chunks, "MIN_SAMPLE_ROWS", 600)
    X = np.column_stack([100 * (np.arange(3000) % 2) + rng.random(3000), np.arange(3000) // 10])
    rbm = RBM(2, visible=["gaussian", "categorical"], n_iter=0)
    rbm.fit(on_disk(X))
    assert 35 < rbm.centers_[0] < 65
    assert len(rbm.categories_[1]) == 300


def test_a_rare_category_or_extreme_on_disk_is_known(on_disk, rng):
    X = np.where(rng.random((3000, 3)) < 0.1, np.nan, rng.integers(2, size=(3000, 3)) * 4)
    X[1234, 1], X[2345, 2] = 2, 9
    rbm = RBM(2, visible="categorical", n_iter=1).fit(stored := on_disk(X))
    assert rbm.categories_ == [[0, 4], [0, 2, 4], [0, 4, 9]]
    with pytest.warns(UserWarning, match="from 0 to 9"):
        RBM(2, n_iter=1).fit(stored)


@pytest.fixture(scope="module")
def cluster():
    # By default the cluster closes a killed worker for good if it takes 15 s to start again. On a
    # busy machine it does, and the worker then joins and dies in the middle of a test.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster, monkeypatch):
    """Even a short fit takes both workers."""
    monkeypatch.setattr(shards, "WORKER_UPDATES", 0.1)
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def kill_a_worker(client):
    os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_hidden", "effort"),
    [(30, {"n_steps": 200}), (300, {"n_steps": 900, "n_chains": 32})],
    ids=["float32", "fixed point"],
)
def test_log_z_and_samples_on_a_cluster_have_the_local_bits(
    client, digits, monkeypatch, n_hidden, effort
):
    monkeypatch.setattr(native, "MIN_DISTRIBUTED_WORK", 5e7)
    local = RBM(n_hidden, n_iter=10, random_state=0).fit(digits.train)
    distributed = pickle.loads(pickle.dumps(local)).set_params(device="dask")
    gather, n_calls = client.gather, []

    def killing_once(*arguments):
        n_calls.append(1)
        if len(n_calls) == 2:
            kill_a_worker(client)
        return gather(*arguments)

    monkeypatch.setattr(client, "gather", killing_once)
    assert distributed.log_partition(**effort) == local.log_partition(**effort)
    assert_array_equal(distributed.sample(500, random_state=0), local.sample(500, random_state=0))
    assert len(n_calls) > 2


@pytest.mark.slow
def test_rows_are_answered_lazily_on_the_workers(client, digits):
    rbm, X = RBM(8, n_iter=2).fit(digits.train), da.from_array(digits.test, (100, 30)).persist()
    assert isinstance(rbm.transform(X), da.Array)
    assert_array_equal(rbm.transform(X).compute(), rbm.transform(digits.test))
    assert_array_equal(rbm.score_samples(X).compute(), rbm.score_samples(digits.test))
    with pytest.raises(ValueError, match="63 features"):
        rbm.transform(X[:, 1:])


@pytest.mark.slow
@pytest.mark.parametrize("kills", [False, True])
def test_a_data_parallel_fit_is_nearly_as_good_and_outlives_a_worker(
    client, by_class, digits, kills, monkeypatch
):
    scatter, n_rounds = client.scatter, count()

    def killing_once(*arguments, **options):
        if kills and next(n_rounds) == 12:
            kill_a_worker(client)
        return scatter(*arguments, **options)

    monkeypatch.setattr(client, "scatter", killing_once)
    rbm = RBM(12, n_iter=25, device="dask", random_state=0).fit(da.from_array(by_class, (500, 64)))
    local = RBM(12, n_iter=25, random_state=0).fit(by_class)
    assert (rbm.n_iter_, rbm.n_updates_) == (local.n_iter_, local.n_updates_)
    # Each worker makes half the updates, which costs so short a fit 0.23 ± 0.12 nats over seeds.
    assert rbm.score(digits.test) > local.score(digits.test) - 0.23 - 4 * 0.12
    assert not any(client.run(lambda: len(rounds._WORKER_STATES)).values())


@pytest.mark.slow
def test_the_optimizer_that_a_cluster_has_chosen_can_be_passed_back(client, digits):
    settings = {"batch_size": 400, "n_iter": 10, "device": "dask", "random_state": 0}
    chosen = RBM(12, **settings).fit(digits.train)
    assert chosen.optimizer_ == "natural"
    named = RBM(12, optimizer=chosen.optimizer_, **settings).fit(digits.train)
    assert_array_equal(named.components_, chosen.components_)


@pytest.mark.slow
def test_the_natural_gradient_of_small_batches_is_nearly_as_good_on_a_cluster(client, digits):
    def score(device):
        rbm = RBM(12, n_iter=25, optimizer="natural", device=device, random_state=0)
        return rbm.fit(digits.train).score(digits.test)

    # The cluster costs 0.2 nats, and each score varies by 0.1 over seeds. Adam is 1.2 below.
    assert score("dask") > score("cpu") - 0.8


class Stalling(BatchRecorder):
    """Its first step outlasts the pause before a round is tried again."""

    has_begun = threading.Event()

    def step(self, model, batch, state, key):
        if not self.has_begun.is_set():
            self.has_begun.set()
            threading.Event().wait(2)
        return super().step(model, batch, state, key)


def test_a_round_that_is_tried_again_waits_for_its_first_try(digits, monkeypatch):
    with Client(n_workers=1, threads_per_worker=2, processes=False, **LOCAL) as client:
        gather, n_rounds = client.gather, count()

        def cancelling_once(futures, **options):
            if "work" in str(futures[0].key) and next(n_rounds) == 0:
                assert Stalling.has_begun.wait(60)
                raise CancelledError
            return gather(futures, **options)

        monkeypatch.setattr(client, "gather", cancelling_once)
        rbm = RBM(2, method=Stalling(), n_iter=1, device="dask").fit(digits.train[:300, :9])
    assert (rbm.n_updates_, next(n_rounds)) == (3, 2)


def test_an_adaptive_cluster_with_no_workers_starts_one(digits, monkeypatch):
    monkeypatch.setattr("rbmkit.models.rbm.distributed.client.WAITING_SECONDS", 20)
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **LOCAL) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        with Client(cluster):
            assert RBM(2, n_iter=1, device="dask").fit(digits.train[:300, :9]).n_updates_ == 3


@pytest.mark.parametrize(("n_iter", "n_used"), [(3, 1), (4, 2)])
def test_a_fit_takes_only_the_workers_that_it_has_updates_for(
    client, n_iter, n_used, digits, monkeypatch
):
    monkeypatch.setattr(shards, "WORKER_UPDATES", 3)
    gather, sizes = client.gather, set()

    def counting(futures, **options):
        if "work" in str(futures[0].key):
            sizes.add(len(futures))
        return gather(futures, **options)

    monkeypatch.setattr(client, "gather", counting)
    RBM(2, n_iter=n_iter, device="dask").fit(digits.train[:300, :9])
    assert sizes == {n_used}


def test_momentum_does_not_wreck_a_short_fit_on_a_cluster(client):
    rng = np.random.default_rng(1)
    X = rng.random((2000, 64)) < rng.choice([0.02, 0.3, 0.9], (2000, 1), p=[0.6, 0.3, 0.1])
    there, here = (RBM(12, n_iter=14, device=d, random_state=1).fit(X) for d in ("dask", "cpu"))
    assert there.score(X) > here.score(X) - 1


@pytest.mark.slow
def test_interleaved_classes_and_weights_reach_the_workers(client, rng):
    X = (rng.random((600, 16)) < 0.05) ^ (np.arange(600) % 2 == 1)[:, None]
    rbm = RBM(4, n_iter=100, early_stopping=False, device="dask", random_state=0)
    assert rbm.fit(X).score(X) > -4.5
    assert rbm.fit(X, sample_weight=np.arange(600) % 2).sample(200).mean() > 0.9


def test_a_grid_search_runs_through_joblibs_dask_back_end(client, digits):
    search = GridSearchCV(RBM(n_iter=3, random_state=0), {"n_components": [2, 8]}, cv=2)
    expected = search.fit(digits.train).cv_results_["mean_test_score"]
    with joblib.parallel_config("dask"):
        # Within a task, device="dask" must not wait for tasks of its own.
        found = (
            search.set_params(n_jobs=2, estimator__device="dask")
            .fit(digits.train)
            .cv_results_["mean_test_score"]
        )
    assert_array_equal(found, expected)


def test_a_cluster_that_is_not_there_gets_a_clear_error(digits):
    with pytest.raises(RuntimeError, match=r"device='dask'.*device='cpu'"):
        RBM(2, device="dask").fit(digits.train)
