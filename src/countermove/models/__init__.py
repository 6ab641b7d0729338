"""Networks, and help with bringing your own."""

from countermove.models.checkpoints import load_weights
from countermove.models.digits import digit_net, small_digit_net
from countermove.models.normalised import Normalised

__all__ = ["Normalised", "digit_net", "load_weights", "small_digit_net"]
