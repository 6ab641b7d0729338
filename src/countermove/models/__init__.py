"""Networks, and help with bringing your own."""

from countermove.models.checkpoints import load_weights
from countermove.models.cifar import TwoHeadedCifarNet, cifar_net
from countermove.models.digits import dann_digit_net, digit_net, small_digit_net
from countermove.models.normalised import Normalised
from countermove.models.resnets import PreActResNet, TwoHeadedResNet, resnet18

__all__ = [
    "Normalised",
    "PreActResNet",
    "TwoHeadedCifarNet",
    "TwoHeadedResNet",
    "cifar_net",
    "dann_digit_net",
    "digit_net",
    "load_weights",
    "resnet18",
    "small_digit_net",
]
