"""The built-in defenses, one file a method. Each is called like a user's function."""

from countermove.defenses.batchnorm import BatchNorm, MedBN
from countermove.defenses.cotta import CoTTA
from countermove.defenses.dann import DANN
from countermove.defenses.dent import DENT
from countermove.defenses.eata import EATA
from countermove.defenses.memo import MEMO
from countermove.defenses.rejection import Unstable
from countermove.defenses.retrain import Retrain
from countermove.defenses.rmc import RMC
from countermove.defenses.robust_norm import RobustNorm
from countermove.defenses.sar import SAR
from countermove.defenses.self_adapting import SelfAdapting
from countermove.defenses.tent import Tent
from countermove.defenses.tldr import TLDR
from countermove.defenses.ttt import TTT, OnlineTTT
from countermove.defenses.uat import UAT
from countermove.defenses.vat import VAT

__all__ = [
    "DANN",
    "DENT",
    "EATA",
    "MEMO",
    "RMC",
    "SAR",
    "TLDR",
    "TTT",
    "UAT",
    "VAT",
    "BatchNorm",
    "CoTTA",
    "MedBN",
    "OnlineTTT",
    "Retrain",
    "RobustNorm",
    "SelfAdapting",
    "Tent",
    "Unstable",
]
