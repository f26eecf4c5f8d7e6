"""The published files, with their checksums."""

from dataclasses import dataclass

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
_PROPUBLICA = "https://raw.githubusercontent.com/propublica/compas-analysis/bafff5da3f2e45eca6c2d5055faad269defd135a/"
_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist/"


@dataclass(frozen=True)
class DataFile:
    """``path`` is relative to the data folder."""

    path: str
    url: str
    size: int
    sha256: str


FILES = {
    "adult": (
        DataFile(
            "adult/adult.data",
            _UCI + "adult/adult.data",
            3974305,
            "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
        ),
        DataFile(
            "adult/adult.test",
            _UCI + "adult/adult.test",
            2003153,
            "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
        ),
    ),
    "compas": (
        DataFile(
            "compas/compas-scores-two-years-violent.csv",
            _PROPUBLICA + "compas-scores-two-years-violent.csv",
            1603205,
            "918e218ba181d4db8a7266977d23ca7a5ecf1bc7d5defd7b2f27bf3cbd9763e3",
        ),
    ),
    "german": (
        DataFile(
            "german/german.data",
            _UCI + "statlog/german/german.data",
            79793,
            "b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871",
        ),
    ),
    "drug": (
        DataFile(
            "drug/drug_consumption.data",
            _UCI + "00373/drug_consumption.data",
            346695,
            "90b8cf500b07ad455baf9fe1dc519998c75a1df6d87f6bd7069176f0826ea8c1",
        ),
    ),
    "crime": (
        DataFile(
            "communities/communities.data",
            _UCI + "communities/communities.data",
            1102815,
            "09e0b5c07eae24c1efab19b2edee05e160e7f5743b6f31e31eec3d73624da2ea",
        ),
    ),
    "mnist": (
        DataFile(
            "mnist/train-images-idx3-ubyte.gz",
            _MNIST + "train-images-idx3-ubyte.gz",
            9912422,
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        ),
        DataFile(
            "mnist/train-labels-idx1-ubyte.gz",
            _MNIST + "train-labels-idx1-ubyte.gz",
            28881,
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        ),
        DataFile(
            "mnist/t10k-images-idx3-ubyte.gz",
            _MNIST + "t10k-images-idx3-ubyte.gz",
            1648877,
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        ),
        DataFile(
            "mnist/t10k-labels-idx1-ubyte.gz",
            _MNIST + "t10k-labels-idx1-ubyte.gz",
            4542,
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
}
