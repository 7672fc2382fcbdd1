import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

from rbmkit import datasets

BITS = np.random.default_rng(0).integers(2, size=(3, 784), dtype=np.uint8)
IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
LABELS = np.array([7, 0, 9], np.uint8)


def idx(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return gzip.compress(header + array.tobytes())


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A loopback server in place of both hosts, and the folder that it serves."""
    folder = tmp_path / "served"
    folder.mkdir()
    for name in datasets.SHA256:
        if name.endswith("amat"):
            np.savetxt(folder / name, BITS, "%d")
        else:
            (folder / name).write_bytes(idx(IMAGES if "images" in name else LABELS))
    sums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for name in ("BINARIZED_URL", "GREY_URL"):
            monkeypatch.setattr(datasets, name, f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(datasets, "SHA256", sums)
        monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("RBMKIT_DATA", raising=False)
        yield folder
        server.shutdown()


def test_the_digits_are_all_there_and_cut_at_seven(digits):
    images = load_digits().data
    assert_array_equal(digits.test, images[5::6] > 7)
    assert (
        sum(part.sum() for part in (digits.train, digits.valid, digits.test)) == (images > 7).sum()
    )


def test_downloads_are_read_and_then_cached(served):
    for _ in range(2):
        assert_array_equal(datasets.load_binarized_mnist().valid, BITS)
        assert_array_equal(datasets.load_mnist().train, IMAGES.reshape(3, 784))
        assert_array_equal(datasets.load_mnist().test_labels, LABELS)
        for path in served.iterdir():
            path.unlink()


def test_a_corrupt_download_is_refused_and_not_cached(served):
    path = served / "binarized_mnist_train.amat"
    good = path.read_bytes()
    path.write_bytes(good[:-9])
    with pytest.raises(OSError, match=r"checksum.*RBMKIT_DATA"):
        datasets.load_binarized_mnist()
    path.write_bytes(good)
    assert_array_equal(datasets.load_binarized_mnist().train, BITS)


def test_a_data_folder_without_the_file_is_named(served, monkeypatch):
    monkeypatch.setenv("RBMKIT_DATA", str(served))
    with pytest.raises(FileNotFoundError, match="RBMKIT_DATA is set"):
        datasets.load_mnist()


def test_real_mnist(data_folder, mnist):
    grey = datasets.load_mnist()
    assert [part.shape[0] for part in (mnist.train, mnist.valid, mnist.test)] == [
        50000,
        10000,
        10000,
    ]
    assert (grey.train.shape, list(grey.train_labels[:5])) == ((60000, 784), [5, 0, 4, 1, 9])
    assert mnist.test.mean() == pytest.approx(grey.test.mean() / 255, abs=1e-3)
    for name, checksum in datasets.SHA256.items():
        if name.endswith(".gz"):
            assert (
                hashlib.sha256((data_folder / "mnist" / name).read_bytes()).hexdigest() == checksum
            )
