"""Small networks, written the way people write them in PyTorch."""

import torch
from torch import nn
from torch.nn import functional


class Mobile(nn.Module):
    """Input normalisation, both kinds of squeeze-and-excitation, and their activations."""

    shape = (3, 12, 12)

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.features = nn.Sequential(
            nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.Hardswish()),
            nn.Sequential(nn.Conv2d(8, 8, 3, padding="same", groups=8), nn.SiLU(), nn.BatchNorm2d(8), nn.ReLU6()),
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 2, 1), nn.ReLU(), nn.Conv2d(2, 8, 1), nn.Hardsigmoid()
        )
        self.excite = nn.Sequential(nn.Linear(8, 4, bias=False), nn.LeakyReLU(0.1), nn.Linear(4, 8), nn.Sigmoid())
        self.dropout, self.fc = nn.Dropout(), nn.Linear(8, 5)

    def forward(self, x):
        x = self.features((x / 2 - self.mean) / self.std)
        x = self.gate(x) * x
        count, channels, _, _ = x.size()
        x = x + x * self.excite(x.mean((2, 3))).view(count, channels, 1, 1).expand_as(x)
        return self.fc(self.dropout(torch.flatten(functional.adaptive_avg_pool2d(x, 1), 1)))


class UNet(nn.Module):
    shape = (2, 11, 13)

    def __init__(self):
        super().__init__()
        self.down, self.middle = nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.Conv2d(4, 4, 3, 1, 2, 2)
        self.up, self.attend, self.fc = nn.ConvTranspose2d(4, 3, 2, 2), nn.Conv2d(4, 1, 1), nn.Conv2d(15, 3, 1)

    def forward(self, x):
        skip = self.down(x).relu()
        coarse = self.middle(functional.max_pool2d(skip, 2)).tanh()
        learned = self.up(coarse)
        learned = functional.pad(learned, (0, skip.size(3) - learned.size(3), 0, skip.size(2) - learned.size(2)))
        smooth = functional.interpolate(coarse, size=skip.shape[2:], mode="bilinear")
        blocky = functional.interpolate(coarse, size=skip.shape[2:])
        scores = self.fc(torch.cat([skip * self.attend(skip).sigmoid(), learned, smooth, blocky], 1))
        doubled = functional.interpolate(scores, scale_factor=2, mode="bilinear", align_corners=True)
        return doubled.softmax(1), coarse


class Classic(nn.Module):
    shape = (3, 14, 14)

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.LocalResponseNorm(5, 0.5, k=2), nn.MaxPool2d(3, 2, ceil_mode=True)),
            *(nn.LocalResponseNorm(2, 0.3), nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False)),
            *(nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.ZeroPad2d((1, 0, 0, 1))),
        )
        self.fc = nn.Linear(6 * 4 * 4, 5)

    def forward(self, x):
        x = self.features(x)
        return self.fc(x.view(x.size(0), -1)).clamp(min=-0.1)


class Signal(nn.Module):
    shape = (2, 21)

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv1d(2, 4, 4, padding="same"), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)),
            *(nn.ConvTranspose1d(4, 6, 3, 2, 1, 1), nn.LocalResponseNorm(3, 0.5), nn.AvgPool1d(3, 2, 1)),
            *(nn.Upsample(scale_factor=2, mode="linear"), nn.AdaptiveAvgPool1d(1)),
        )
        self.fc, self.norm = nn.Linear(6, 3), nn.BatchNorm1d(3)

    def forward(self, x):
        return self.norm(self.fc(self.body(x).squeeze(-1)))


class Unpooling(nn.Module):
    """An odd size, which only `output_size` brings back."""

    def __init__(self, *shape):
        super().__init__()
        kinds = (nn.Conv1d, nn.MaxPool1d, nn.MaxUnpool1d), (nn.Conv2d, nn.MaxPool2d, nn.MaxUnpool2d)
        conv, pool, unpool = kinds[len(shape) - 2]
        self.shape, self.pool, self.unpool = shape, pool(2, return_indices=True), unpool(2)
        self.middle, self.fc = conv(shape[0], shape[0], 1), conv(shape[0], 2, 3)

    def forward(self, x):
        pooled, indices = self.pool(x)
        return self.fc(self.unpool(self.middle(pooled), indices, output_size=x.size()))
