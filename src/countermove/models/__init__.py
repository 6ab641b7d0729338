"""Networks."""

from countermove.models.digits import digit_net

__all__ = ["digit_net"]
