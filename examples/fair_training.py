"""Train a classifier under a limit on its unfairness. The data is made up, and one feature stands in for the group."""

import torch
from torch import nn

import depbench


def make_data(rows: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    s = torch.rand(rows) < 0.4
    skills = torch.randn(rows, 2)
    proxy = s + 0.3 * torch.randn(rows)
    y = skills.sum(1) - 1.5 * s + torch.randn(rows) > -0.5
    return torch.column_stack([skills, proxy]), y, s


def train(budget: depbench.Budget | None) -> tuple[float, float]:
    """Returns the accuracy, and the gap between the groups' rates of positive decisions, on fresh rows."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1), nn.Sigmoid(), nn.Flatten(0))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    for _ in range(600):
        x, y, s = make_data(512)
        probability = model(x)
        loss = nn.functional.binary_cross_entropy(probability, y.float())
        if budget is not None:
            loss = loss + budget(probability, s)  # For equalised odds: of="odds" below, and z=y here.
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    x, y, s = make_data(50_000)
    decided = (model(x) > 0.5).float()
    accuracy = (decided == y).float().mean()
    gap = decided[~s].mean() - decided[s].mean()
    return accuracy.item(), gap.abs().item()


if __name__ == "__main__":
    print("No limit:      accuracy {:.3f}, parity gap {:.3f}".format(*train(None)))
    budget = depbench.Budget(depbench.penalty("chi2-mc"), limit=0.02, of="parity")
    print("Limit of 0.02: accuracy {:.3f}, parity gap {:.3f}".format(*train(budget)))
    print(f"The weight that it found: {budget.weight:.3g}")
