"""Where each named data set's files are published, and their checksums."""

import gzip
import re
import zipfile
import zlib
from pathlib import Path

from fedpriv.data.named.download import Published
from fedpriv.data.readers.idx import idx_content
from fedpriv.data.readers.source import ReadError

_MIB = 2**20
_IDX_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
ORL_PEOPLE, ORL_PHOTOGRAPHS, ORL_FILE_BYTES = 40, 10, 10_318


def _census_records(path: Path) -> bytes:
    """The records alone: copies differ in line ends, and the test file begins with a remark."""
    return b"".join(line + b"\n" for line in path.read_bytes().splitlines() if line[:1].isdigit())


def _lines(path: Path) -> bytes:
    """Copies differ in line ends."""
    return b"".join(line + b"\n" for line in path.read_bytes().splitlines() if line.strip())


def _unpacked_lines(path: Path) -> bytes:
    """As `_lines`, of a small file that may be gzipped."""
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return _lines(path)
    try:
        with gzip.open(path) as packed:
            lines = packed.read(8 * _MIB).splitlines()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ReadError(f"{path} is damaged ({error}).") from None
    return b"".join(line + b"\n" for line in lines if line.strip())


def _orl_files(path: Path) -> bytes:
    """The photographs' files in order, from the archive or from its unpacked folder."""
    names = [
        f"s{person + 1}/{photograph + 1}.pgm"
        for person in range(ORL_PEOPLE)
        for photograph in range(ORL_PHOTOGRAPHS)
    ]
    if path.is_dir():
        return b"".join((path / name).read_bytes() for name in names)
    try:
        with zipfile.ZipFile(path) as archive:
            members = {re.sub(r".*/(?=s\d+/)", "", name): name for name in archive.namelist()}
            return b"".join(archive.open(members[name]).read(ORL_FILE_BYTES) for name in names)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise ReadError(f"{path} is damaged ({error}).") from None


# The authors' own page does not serve MNIST, so it comes from two public mirrors.
MNIST = tuple(
    Published(
        name=f"mnist/{name}.gz",
        unpacked_name=f"mnist/{name}",
        urls=(
            f"https://storage.googleapis.com/cvdf-datasets/mnist/{name}.gz",
            f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}.gz",
        ),
        sha256=sha256,
        max_bytes=50 * _MIB,
        content=idx_content,
    )
    for name, sha256 in zip(
        _IDX_NAMES,
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
        strict=True,
    )
)

MNIST_WRITERS = Published(
    name="mnist/qmnist-train-labels-idx2-int.gz",
    unpacked_name="mnist/qmnist-train-labels-idx2-int",
    urls=(
        "https://raw.githubusercontent.com/facebookresearch/qmnist/master/"
        "qmnist-train-labels-idx2-int.gz",
    ),
    sha256="bb1b6e1ec7b04fd5696f1ed50b5f58f8ef195118edd5c93c81783df9740b8ac5",
    max_bytes=2 * _MIB,
    content=idx_content,
)

FASHION_MNIST = tuple(
    Published(
        name=f"fashion-mnist/{name}.gz",
        urls=(
            f"https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/{name}.gz",
            f"http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/{name}.gz",
        ),
        sha256=sha256,
        max_bytes=30 * _MIB,
    )
    for name, sha256 in zip(
        _IDX_NAMES,
        (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        strict=True,
    )
)

ORL_FACES = Published(
    name="att_faces.zip",
    unpacked_name="orl-faces",
    urls=("https://www.cl.cam.ac.uk/research/dtg/attarchive/pub/data/att_faces.zip",),
    sha256="d81dc0ce1b7cae73897b46ab3d4d0ee2d1ff72f033819ec7c2a184dbba14a58f",
    served_sha256="509d763bd2276aa054d260d7f1000e8be212738134f2f83d8ff13bc2adf1c8ec",
    max_bytes=10 * _MIB,
    content=_orl_files,
)

CIFAR100 = Published(
    name="cifar-100-binary.tar.gz",
    urls=("https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",),
    sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    max_bytes=170 * _MIB,
)

ADULT = tuple(
    Published(
        name=f"adult/{name}",
        urls=(f"https://archive.ics.uci.edu/ml/machine-learning-databases/adult/{name}",),
        sha256=sha256,
        max_bytes=5 * _MIB,
        content=_census_records,
    )
    for name, sha256 in (
        ("adult.data", "df25a4e32ed6f1bd4b3910d21a7bd661a09061eced7cb45555a519d9667cc87b"),
        ("adult.test", "5c8e678e04c82a07182bbcb6667c9a06faaba123a55b409af7c5d21fb45784b3"),
    )
)

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"

HEART_DISEASE = {
    site: Published(
        name=f"heart-disease/processed.{name}.data",
        urls=(f"{_UCI}/heart-disease/processed.{name}.data",),
        sha256=sha256,
        max_bytes=_MIB,
        content=_lines,
    )
    for site, name, sha256 in (
        (
            "Cleveland",
            "cleveland",
            "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
        ),
        (
            "Hungary",
            "hungarian",
            "d1ad108f785768cd3d7e82dc522e6f5a61eea93cccfb3a46ee8076f73fc3d796",
        ),
        (
            "Switzerland",
            "switzerland",
            "834a405ccf5b66ab4056bb77794adc8df0b7125186454c0a1d002d33c6c3b314",
        ),
        ("Long Beach", "va", "e7c93d8d0d2acdadfa4c5e8de768e2191e7f618b952e29623f1f0d5949ff6b8f"),
    )
}

PARKINSONS = Published(
    name="parkinsons/parkinsons_updrs.data",
    urls=(f"{_UCI}/parkinsons/telemonitoring/parkinsons_updrs.data",),
    sha256="cacdc7007846c68ca852cb3dbb43b1f68b7a9edefa2336f965f6610551cd30e6",
    max_bytes=2 * _MIB,
    content=_lines,
)

_MRDA = (
    "https://raw.githubusercontent.com/NathanDuran/MRDA-Corpus/"
    "58006b32d4e36ca518e365899924cd56035466a2/mrda_data"
)

MRDA = tuple(
    Published(
        name=f"mrda/{part}_set.txt.gz",
        unpacked_name=f"mrda/{part}_set.txt",
        urls=(f"{_MRDA}/{part}_set.txt",),
        sha256=sha256,
        max_bytes=5 * _MIB,
        content=_unpacked_lines,
    )
    for part, sha256 in (
        ("train", "f231469dfdadb8397b1059b7e4f579d1d2c1673be9e76f24abeeb61a4dab73d6"),
        ("val", "cfec091784a28fa572df204d1ec6f7d1029ab0d3610b6a37a386aca45e7de131"),
        ("test", "f06317f38e40b0e6b224623d8bcd79a429eda7b17a93e09647a328402b6e06c7"),
    )
)
