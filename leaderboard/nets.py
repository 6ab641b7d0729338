"""The digit network, with the second head that TTT needs."""

from torch import nn

from countermove.models import small_digit_net


class TwoHeadedDigitNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features, self.head = small_digit_net()
        self.rotation_head = nn.Sequential(nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, x):
        return self.head(self.features(x))

    def rotation_logits(self, x):
        return self.rotation_head(self.features(x))
