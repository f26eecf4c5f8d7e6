"""Two lines make a training loop fairer. The data is made up, and one feature stands in for the group."""

import torch
from torch import nn

import depbench


def make_data(rows: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    s, merit = torch.rand(rows) < 0.4, torch.randn(rows, 2)
    y = merit.sum(1) - 1.5 * s + torch.randn(rows) > -0.5
    return torch.cat([merit, (s + 0.3 * torch.randn(rows))[:, None]], 1), y, s


def train(weight: float) -> tuple[float, float]:
    """Returns accuracy, and the gap between the groups' true positive rates, on fresh rows."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1), nn.Flatten(0))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    penalty = depbench.penalty("chi2-mc")

    for _ in range(400):
        x, y, s = make_data(512)
        logits = model(x)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, y.float())
        penalty.update(logits.sigmoid(), s, z=y)  # Leave out z=y for demographic parity.
        loss = loss + weight * penalty(logits.sigmoid(), s, z=y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    x, y, s = make_data(50_000)
    right = ((model(x) > 0) == y).float()
    return right.mean().item(), abs(right[y & s].mean() - right[y & ~s].mean()).item()


if __name__ == "__main__":
    for weight in (0.0, 5.0):
        print("weight {}: accuracy {:.3f}, true positive gap {:.3f}".format(weight, *train(weight)))
