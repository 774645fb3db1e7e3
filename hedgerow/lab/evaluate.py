"""Scoring a finished run again, with the attackers' kits as its ground truth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cloud_server.evaluation import score_model, tally_rounds
from cloud_server.run_folder import RunFolder
from common.config.data_schema import DataSchema
from common.config.errors import InputError
from common.config.schema import CLOUD, Federation
from common.config.topology import Topology
from common.identity.kit import Kit
from common.protocol.arrays import Unfit, read_like, to_record
from common.task.tasks import task_of
from hedgerow.lab.truth import GroundTruth
from hedgerow.node.member import fix_threads
from hedgerow.node_configs import NodeConfigs


def evaluate(run: Path, kit_folders: Sequence[Path]) -> dict[str, Any]:
    """Return the run's summary with new scores. Given attackers' kits, it is stored too."""
    folder = RunFolder(run)
    summary, model = folder.summary(), folder.model()
    configs = [Kit.read(path).config for path in kit_folders]
    attacks = {config.name: config.attack for config in configs if config.attack}
    if configs and not attacks:
        raise InputError("None of these kits names an attack. Give the attackers' kits, or none.")
    federation = Federation.parse(summary["config"] | {"attack": []}, "summary.json: config")
    cloud = NodeConfigs(federation, Topology.of(federation), {}).config(CLOUD)
    if cloud.data_schema and (stored := summary.get("data_schema")):
        # The trusted data may have changed since, and with it the scales.
        cloud = cloud.model_copy(update={"data_schema": DataSchema.parse(stored)})
    fix_threads()
    task = task_of(cloud)
    try:
        read_like(to_record(model), task.network.whole(task.network.initial))
    except Unfit as error:
        raise InputError(
            f"The task's model has changed since the run: {error}. Restore it."
        ) from None
    truth = GroundTruth(attacks, {}) if attacks else None
    scores = score_model(task.network, model, task.data(cloud, "test"), task.schema, truth)
    if truth is None:
        return summary | scores | {"attack_success": summary["attack_success"]}
    return folder.write_summary(summary | scores | tally_rounds(folder.rounds(), truth))
