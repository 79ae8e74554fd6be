"""Pretrained weights. They are fetched here, so that workers never use the network."""

from typing import TypeVar

from qpanalysis.backbones import Backbone
from qpanalysis.features import Settings
from qpanalysis.features.embedding import EmbeddingSettings
from qpbridge.pipeline.state import State

_Settings = TypeVar("_Settings", bound=Settings)


def study_backbone(state: State) -> Backbone:
    settings = state.study.backbone
    return Backbone(name=settings.name, weights=settings.weights).fetch()


def with_weights(settings: _Settings) -> _Settings:
    """A feature set's settings, naming a local file for any weights that it needs."""
    if not isinstance(settings, EmbeddingSettings):
        return settings
    return settings.model_copy(update={"weights": settings.network.fetch().weights})
