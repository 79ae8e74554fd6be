"""The settings under [cluster]."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from qpbridge.study.fields import Positive, Settings

# These go into a job script, where nothing but a plain name is safe.
_Name = Annotated[str, Field(pattern=r"^\w[\w.,:@+-]*$", max_length=200)]


class SlurmSettings(Settings):
    """Each job is one worker on one core."""

    jobs: Annotated[int, Field(ge=1, le=10_000)]
    interface: _Name  # the network on which the nodes reach this machine, such as ib0
    memory_gb: Positive = 4
    hours: Annotated[float, Field(gt=0, le=10_000)] = 4
    partition: _Name | None = None
    account: _Name | None = None
    qos: _Name | None = None
    constraint: _Name | None = None
    gres: _Name | None = None


class ClusterSettings(Settings):
    scheduler: str | None = None
    slurm: SlurmSettings | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.scheduler and self.slurm:
            raise ValueError("give `scheduler` or [cluster.slurm], not both")
        return self
