"""Every built-in data filter, by the name that users write."""

from client.filters.base import Filter
from client.filters.de_pois import DePois
from client.filters.loss import Loss
from common.config.errors import InputError
from common.config.schema import FilterSettings
from common.config.section import suggest

FILTERS: dict[str, type[Filter]] = {"loss": Loss, "de-pois": DePois}


def build_filter(settings: FilterSettings) -> Filter:
    if settings.name not in FILTERS:
        raise InputError(f"There is no filter {settings.name!r}. {suggest(settings.name, FILTERS)}")
    return FILTERS[settings.name].parse(settings.options, "filter", FilterSettings.model_fields)
