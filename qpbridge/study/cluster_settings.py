"""The settings under [cluster]."""

from qpbridge.study.fields import Settings


class ClusterSettings(Settings):
    scheduler: str | None = None
