"""Remove an attribute from an embedding while moving it little, then audit what is left. The data is made up."""

import torch
from torch import nn

import depbench

COLUMNS = 8
WEIGHTS = {"hsic": 300.0, "auto": 30.0}  # Each penalty has its own scale.


def make_embeddings(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The groups differ in the mean of one hidden direction, and in the spread of another."""
    s = torch.randint(2, (rows,))
    hidden = torch.randn(rows, COLUMNS)
    hidden[:, 0] += 1.5 * s
    hidden[:, 1] *= 0.3 + 1.2 * s
    mixing = torch.randn(COLUMNS, COLUMNS, generator=torch.Generator().manual_seed(0))
    return hidden @ torch.linalg.qr(mixing).Q, s


class Cleaner(nn.Module):
    """It adds a correction to each embedding, knowing the row's group."""

    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Linear(COLUMNS + 1, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, COLUMNS)]
        self.correction = nn.Sequential(*layers)

    def forward(self, embeddings: torch.Tensor, s: torch.Tensor) -> torch.Tensor:
        return embeddings + self.correction(torch.column_stack([embeddings, 2.0 * s - 1]))


def train_cleaner(name: str, steps: int = 1000) -> Cleaner:
    cleaner = Cleaner()
    penalty = depbench.penalty(name, levels={"s": 2})
    optimizer = torch.optim.Adam(cleaner.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        embeddings, s = make_embeddings(256)
        cleaned = cleaner(embeddings, s)
        movement = (cleaned - embeddings).square().sum(1).mean()
        penalty.update(cleaned, s)
        loss = movement + WEIGHTS[name] * penalty(cleaned, s)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return cleaner


if __name__ == "__main__":
    torch.manual_seed(0)
    embeddings, s = make_embeddings(4000)  # No cleaner is trained on these.
    print(f"As it came:\n{depbench.audit(embeddings, s)}")
    for name in WEIGHTS:
        cleaned = train_cleaner(name)(embeddings, s).detach()
        movement = (cleaned - embeddings).square().sum(1).mean()
        print(f"\nCleaned with {name}, at a squared error of {movement:.2f}:\n{depbench.audit(cleaned, s)}")
