"""Blocks of today's models, as people write them in PyTorch. `layers` are some that an import must have."""

import torch
from torch import nn
from torch.nn import functional


class Transformer(nn.Module):
    """Patches, a class token and positions; PyTorch's own encoder layer; and attention as timm has it."""

    shape, layers = (3, 8, 8), "Parameter LayerNorm MatMul GELU Scale"

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 4, 4)
        self.cls_token, self.pos_embed = nn.Parameter(torch.randn(1, 1, 8)), nn.Parameter(torch.randn(1, 5, 8))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True)
        nn.init.normal_(self.encoder.self_attn.out_proj.bias)  # an exporter drops a bias of zeros
        self.qkv, self.gamma, self.fc = nn.Linear(8, 24), nn.Parameter(torch.ones(8)), nn.Linear(8, 5)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2)
        tokens = self.encoder(torch.cat([self.cls_token.expand(x.shape[0], -1, -1), tokens], 1) + self.pos_embed)
        q, k, v = self.qkv(tokens).reshape(-1, 5, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return self.fc((tokens + self.gamma * mixed)[:, 0])


class Modern(nn.Module):
    """ConvNeXt's block, ShuffleNet's, and a detector's head."""

    shape, layers = (4, 6, 8), "LayerNorm GELU Scale ChannelShuffle Mish Softmax Constant"

    def __init__(self):
        super().__init__()
        self.spatial, self.norm = nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.LayerNorm(4)
        self.mlp = nn.Sequential(nn.Linear(4, 8), nn.GELU("tanh"), nn.Linear(8, 4))
        self.gamma, self.branch, self.fc = nn.Parameter(torch.ones(4)), nn.Conv2d(2, 2, 1), nn.Conv2d(4, 6, 1)
        self.register_buffer("anchors", torch.randn(1, 2, 48))

    def forward(self, x):
        x = x + (self.gamma * self.mlp(self.norm(self.spatial(x).permute(0, 2, 3, 1)))).permute(0, 3, 1, 2)
        kept, changed = x.chunk(2, 1)
        x = torch.cat([kept, functional.mish(self.branch(changed))], 1)
        x = x.view(-1, 2, 2, 6, 8).transpose(1, 2).reshape(-1, 4, 6, 8)
        return self.anchors - self.fc(x).view(-1, 2, 3, 48).softmax(2).amax(2)


class Restoring(nn.Module):
    """From picture to picture."""

    shape, layers = (2, 6, 8), "PixelUnshuffle InstanceNorm PReLU GroupNorm ELU PixelShuffle L2Norm"

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(8, 8, 1), nn.InstanceNorm2d(8), nn.PReLU(8))
        self.middle = nn.Sequential(
            nn.Conv2d(8, 8, 3, padding=1, padding_mode="circular"), nn.GroupNorm(2, 8), nn.ELU()
        )
        self.fc, self.up = nn.Conv2d(8, 8, 1), nn.PixelShuffle(2)

    def forward(self, x):
        y = self.up(self.fc(self.middle(self.down(x)))).roll(1, 3).flip(2)
        return functional.normalize(x + y)[:, :, 1:, :-2]


class Tied(nn.Module):
    """One backbone on both halves of a signal, and a decoder with the encoder's matrix."""

    shape, layers = (4, 9), "Abs Slice"

    def __init__(self):
        super().__init__()
        self.backbone, self.fc = nn.Conv1d(2, 4, 3, padding=2), nn.Linear(4, 3)

    def forward(self, x):
        left, right = (self.backbone(half)[:, :, :-2].tanh() for half in x.split(2, 1))
        return functional.linear(self.fc((left - right).abs()[:, :, -1]).tanh(), self.fc.weight.t())
