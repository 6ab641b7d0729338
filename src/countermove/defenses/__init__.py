"""The built-in defenses, one file a method. Each is called like a user's function."""

from countermove.defenses.batchnorm import BatchNorm
from countermove.defenses.dann import DANN
from countermove.defenses.retrain import Retrain
from countermove.defenses.self_adapting import SelfAdapting
from countermove.defenses.tent import Tent

__all__ = ["DANN", "BatchNorm", "Retrain", "SelfAdapting", "Tent"]
