"""Standard data sets.

The digits ship with scikit-learn. MNIST is read from the folder that the environment variable
``RBMKIT_DATA`` names or, if that is not set, downloaded once into scikit-learn's data home.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import fetch_file, get_data_home, load_digits

from rbmkit.io.sources import read_idx

__all__ = ["Splits", "load_binarized_digits", "load_binarized_mnist", "load_mnist"]

BINARIZED_URL = "https://www.cs.toronto.edu/~larocheh/public/datasets/binarized_mnist/"
GREY_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
SHA256 = {
    "binarized_mnist_train.amat":
        "ad693b29f94c14277b095f5238ddefbbdaaae0939789dd2f4f0205278cee3e4d",
    "binarized_mnist_valid.amat":
        "1de3d397c40fe8eeb33dafd4099a1f665ec01e96d9be234aaeeac8a34930e2e2",
    "binarized_mnist_test.amat":
        "e6687bfea3f820c174f33b7865140b2a2dd2930ef786f35d45795fc193b5ab2c",
    "train-images-idx3-ubyte.gz":
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz":
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz":
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz":
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}  # fmt: skip
_SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Splits:
    """A data set, one example a row. A part that the set does not have is None.

    Attributes
    ----------
    train, valid, test : ndarray of uint8
    train_labels, valid_labels, test_labels : ndarray of uint8
    image_shape : tuple of int
        The shape in which to show a row.
    """

    train: NDArray[np.uint8]
    valid: NDArray[np.uint8] | None = None
    test: NDArray[np.uint8]
    train_labels: NDArray[np.uint8] | None = None
    valid_labels: NDArray[np.uint8] | None = None
    test_labels: NDArray[np.uint8] | None = None
    image_shape: tuple[int, int]

    def __repr__(self) -> str:
        parts = (f"{k}={v.shape}" for k, v in vars(self).items() if isinstance(v, np.ndarray))
        return f"Splits({', '.join(parts)})"


def load_binarized_digits() -> Splits:
    """scikit-learn's 8 × 8 digits, with a pixel on where its value (0 to 16) is above 7.

    The split is fixed. Every sixth row is for testing, and the row before it for validation.

    Examples
    --------
    >>> digits = load_binarized_digits()
    >>> digits.train.shape, digits.valid.shape, digits.test.shape
    ((1199, 64), (299, 64), (299, 64))
    """
    images, labels = load_digits(return_X_y=True)
    images = (images > 7).astype(np.uint8)
    labels = labels.astype(np.uint8)
    place = np.arange(len(images)) % 6
    parts = {}
    for name, rows in zip(_SPLITS, [place < 4, place == 4, place == 5], strict=True):
        parts[name], parts[f"{name}_labels"] = images[rows], labels[rows]
    return Splits(image_shape=(8, 8), **parts)


def load_binarized_mnist() -> Splits:
    """The standard binarized MNIST: 50,000, 10,000 and 10,000 rows of 784 bits, with no labels.

    The bits were drawn once from the grey levels by Salakhutdinov & Murray (2008), and split by
    Larochelle & Murray (2011). Thresholded MNIST is a far easier task, so its scores must
    not be compared with these. Under ``RBMKIT_DATA`` the file is ``mnist/binarized_mnist.npz``,
    with the arrays ``train``, ``valid`` and ``test``.
    """
    if path := _local("binarized_mnist.npz"):
        with np.load(path) as arrays:
            parts = {name: arrays[name] for name in _SPLITS}
    else:
        paths = {name: _fetch(BINARIZED_URL, f"binarized_mnist_{name}.amat") for name in _SPLITS}
        parts = {name: np.loadtxt(path, np.uint8) for name, path in paths.items()}
    return Splits(image_shape=(28, 28), **parts)


def load_mnist() -> Splits:
    """Grey MNIST (LeCun, Cortes & Burges): 60,000 and 10,000 labelled rows of 784 bytes.

    Under ``RBMKIT_DATA`` the four gzipped idx files lie in ``mnist/``, with their original names.
    """
    parts = {}
    for name, prefix in [("train", "train"), ("test", "t10k")]:
        images = _read_idx(f"{prefix}-images-idx3-ubyte.gz", n_dimensions=3)
        parts[name] = images.reshape(len(images), -1)
        parts[f"{name}_labels"] = _read_idx(f"{prefix}-labels-idx1-ubyte.gz", n_dimensions=1)
    return Splits(image_shape=(28, 28), **parts)


def _read_idx(name: str, n_dimensions: int) -> NDArray[np.uint8]:
    path = _local(name) or _fetch(GREY_URL, name)
    if (array := read_idx(path)).ndim != n_dimensions:
        raise ValueError(f"{path} is not the idx file that its name says. Fetch it again.")
    return array


def _local(name: str) -> Path | None:
    """The file under ``RBMKIT_DATA``, or None if that variable is not set."""
    if not (folder := os.environ.get("RBMKIT_DATA")):
        return None
    path = Path(folder, "mnist", name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(
            f"RBMKIT_DATA is set, but there is no {path}. Put the file there, or unset "
            "RBMKIT_DATA to have it downloaded."
        )
    return path


def _fetch(url: str, name: str) -> Path:
    """Download a file unless it is cached, and verify its checksum."""
    folder = Path(get_data_home(), "rbmkit")
    folder.mkdir(exist_ok=True)
    try:
        return Path(fetch_file(url + name, folder, name, SHA256[name]))
    except OSError as error:
        raise OSError(
            f"Could not fetch {url + name}: {error} Try again, put a copy of the file in {folder}, "
            "or set RBMKIT_DATA to a folder that holds the data."
        ) from error
