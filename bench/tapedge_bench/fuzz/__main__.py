"""`python -m tapedge_bench.fuzz`"""

from pathlib import Path
from typing import Annotated

import typer

from tapedge_bench.fuzz.campaign import Campaign
from tapedge_bench.fuzz.targets import targets


def fuzz(
    cases: int = 100_000,
    first: Annotated[int, typer.Option(help="With --cases 1, repeats one case.")] = 0,
    seed: int = 0,
    sample: Annotated[int, typer.Option(min=1, help="One network in so many is also run.")] = 30,
    models: Annotated[Path, typer.Option(exists=True, help="Small networks to damage.")] = Path(
        "tests/graph/exported"
    ),
    released: Annotated[Path, typer.Option(exists=True, help="Models of earlier releases.")] = Path(
        "tests/migrations"
    ),
) -> None:
    """Damage files at random. Anything but an answer or a clear error is a fault."""
    campaign = Campaign(targets(models, released), seed, sample)
    campaign.run(range(first, first + cases))
    for (name, outcome), count in sorted(campaign.outcomes.items()):
        print(f"{name:11}{outcome:21}{count:8,}")
    print(*campaign.faults, f"{len(campaign.faults)} faults in {cases:,} cases", sep="\n")
    raise typer.Exit(bool(campaign.faults))


if __name__ == "__main__":
    typer.run(fuzz)
