"""What the benchmarks measure on: two outside models, and others as a user would write them."""

import math
from itertools import chain, pairwise

import torch
import torch.nn.functional as F
from torch import nn


def hardware(device=None):
    if device is not None and device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    features = torch.cpu.get_capabilities()
    return (
        f"{features['cpu_name']}, {torch.get_num_threads()} threads, torch {torch.__version__}, "
        f"AVX-512 bf16: {features.get('avx512_bf16', False)}"
    )


class LeNet(nn.Module):
    """The shape of advertorch's adversarially trained MNIST network."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3, padding=1)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1)
        self.linear1 = nn.Linear(3136, 200)
        self.linear2 = nn.Linear(200, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        return self.linear2(F.relu(self.linear1(x.view(len(x), -1))))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.padding = (outputs - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x):
        out = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.padding:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return F.relu(out + x)


class ResNet20(nn.Module):
    """The shape of akamaster's CIFAR-10 network, with its input normalisation inside."""

    def __init__(self):
        super().__init__()
        for name, values in ("mean", [0.485, 0.456, 0.406]), ("std", [0.229, 0.224, 0.225]):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(inputs, width), Block(width, width), Block(width, width))
            for inputs, width in [(16, 16), (16, 32), (32, 64)]
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        x = F.relu(self.bn1(self.conv1((x - self.mean) / self.std)))
        return self.linear(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


class DigitViT(nn.Module):
    """A vision transformer on 7×7 patches, with a second head for TTT."""

    def __init__(self, width=64):
        super().__init__()
        self.patches = nn.Conv2d(1, width, 7, 7)
        self.positions = nn.Parameter(0.02 * torch.randn(16, width))
        block = nn.TransformerEncoderLayer(
            width, 4, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(block, 3, nn.LayerNorm(width), False)
        self.head, self.rotation_head = nn.Linear(width, 10), nn.Linear(width, 4)

    def features(self, x):
        return self.encoder(self.patches(x).flatten(2).mT + self.positions).mean(1)

    def forward(self, x):
        return self.head(self.features(x))

    def rotation_logits(self, x):
        return self.rotation_head(self.features(x))


def table_net():
    """For the rows of `table`."""
    stages = [(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()) for a, b in pairwise([60, 256, 128])]
    return nn.Sequential(*chain(*stages), nn.Linear(128, 5))


def table(split):
    """50,000 rows of 60 features in [0, 1], from five Gaussian classes."""
    centers = torch.randn(5, 60, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(1 + (split == "train"))
    y = torch.randint(5, (50_000,), generator=generator)
    return torch.sigmoid(0.6 * centers[y] + torch.randn(len(y), 60, generator=generator)), y


def plain_features(x):
    """Convolutions that turn a digit, or a CIFAR image, into 512 numbers."""
    if x.shape[3] == 28:
        return nn.Sequential(
            *(nn.Conv2d(x.shape[1], 16, 5), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 5), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.ReLU()),
            nn.Flatten(),
        )
    stages = [
        (nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())
        for before, after in pairwise([3, 32, 64, 128, 128])
    ]
    return nn.Sequential(*chain(*stages), nn.Flatten())


def plain_dann(
    model, x, source, steps=1000, batch=64, lr=3e-3, reversal=0.3, layout=torch.channels_last
):
    """DANN in plain float32 PyTorch. It offers an attacker nothing but its result."""
    xs, ys = source
    features = plain_features(x).to(x.device, memory_format=layout)
    head = nn.Sequential(nn.Linear(512, 100), nn.ReLU(), nn.Linear(100, 10)).to(x.device)
    critic = nn.Sequential(nn.Linear(512, 100), nn.ReLU(), nn.Linear(100, 2)).to(x.device)
    optimizer = torch.optim.Adam(nn.ModuleList([features, head, critic]).parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=steps)
    domains = torch.arange(2, device=x.device).repeat_interleave(batch)
    for step in range(steps):
        weight = reversal * (2 / (1 + math.exp(-10 * step / steps)) - 1)
        i, j = (torch.randint(len(rows), (batch,), device=x.device) for rows in (xs, x))
        both = torch.cat([features(xs[i]), features(x[j])])
        flipped = (1 + weight) * both.detach() - weight * both
        loss = F.cross_entropy(head(both[:batch]), ys[i]) + F.cross_entropy(
            critic(flipped), domains
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    for layer in features:
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        features(x)
    return nn.Sequential(features, head).eval()
