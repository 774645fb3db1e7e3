"""Listing the suspect samples of a table or an image folder, which is only read."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from client.filters.base import Filter, Lesson
from common.config.data_schema import DataSchema
from common.config.schema import TaskSettings
from common.task.corpus import as_dataset
from common.task.models import build_model
from common.task.sources import describe_data, places_in, read_samples
from common.training.network import Network, seed_torch
from common.training.samples import Samples
from common.training.trainer import Recipe, Trainer
from hedgerow.node.member import fix_threads

log = logging.getLogger("hedgerow.data")


def trainer_for(schema: DataSchema) -> Trainer:
    seed_torch("filter")
    model = build_model(
        "small-cnn" if schema.image_shape else "mlp", schema.input_shape, schema.outputs
    )
    return Trainer(Network(model), Recipe())


def suspects(
    data: Path, trusted: Path, chosen: Filter, task: TaskSettings
) -> Iterator[dict[str, Any]]:
    """The most suspect first. Classes and scales come from the trusted data alone."""
    fix_threads()
    schema = describe_data(task, str(trusted))
    own, others = (
        Samples(as_dataset(read_samples(path, schema)), is_numeric=not schema.classes)
        for path in (trusted, data)
    )
    scores = chosen.scores(others, Lesson.of(own, len(others), trainer_for(schema)))
    if unjudged := int(np.isnan(scores).sum()):
        log.warning("%d samples are of a class with no trusted one, and were not judged", unjudged)
    places = places_in(data, schema)
    for row in sorted(np.flatnonzero(scores > 0), key=lambda row: -scores[row]):
        yield places[row] | {"score": float(f"{scores[row]:.4g}")}
