"""CSV tables: agreeing on their columns and classes, and turning rows into tensors."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.config.data_schema import Column, DataSchema, class_index, loose_text, plain_text
from common.config.errors import InputError
from common.config.schema import TaskSettings
from common.config.section import suggest
from common.task.csv_file import CsvFile, is_missing, read_csv
from common.task.partition import hold_out_test
from common.training.samples import Indices

log = logging.getLogger("hedgerow.data")

USUAL_LABELS = ("label", "target", "class")
MOST_CATEGORIES = 100
MOST_UNDECLARED_CLASSES = 20


def describe_tables(
    paths: Sequence[Path], settings: TaskSettings, holds_test: bool, may_be_bare: bool = False
) -> DataSchema:
    """The classes of all `paths`, and the columns of the first, scaled without its test rows."""
    names = [settings.label] if settings.label else USUAL_LABELS
    first = read_csv(paths[0], names, as_text=names)
    name = next(first.titles[key] for key in map(loose_text, names) if key in first.titles)
    tables = [first, *(read_csv(path, [name], as_text=[name]) for path in paths[1:])]
    label, classes = Column(name=name), None
    if not _is_regression(first, name, settings):
        classes = list(map(plain_text, settings.classes or _classes(tables, name)))
    targets = _targets(first, label, classes)
    rows = hold_out_test(targets)[0] if holds_test else np.arange(len(first))
    if classes is None:
        label = _numeric_column(name, first.numbers(name)[rows])
    for ignored in settings.ignore:
        if loose_text(ignored) not in first.titles:
            raise InputError(
                f"task.ignore: {first.path} has no column {ignored!r}. "
                + suggest(ignored, first.titles.values())
            )
    features = features_of(first, set(map(loose_text, [name, *settings.ignore])), rows)
    if not features and not may_be_bare:
        raise InputError(f"{first.path} has no column to predict {name!r} from. Add some.")
    return DataSchema(classes=classes, label=label, features=features)


def features_of(table: CsvFile, without: set[str], rows: Indices) -> list[Column]:
    """Sorted, so that the order of the columns matters nowhere."""
    return [
        _feature(table, table.titles[key], rows) for key in sorted(table.titles.keys() - without)
    ]


def _is_regression(table: CsvFile, label: str, settings: TaskSettings) -> bool:
    if settings.objective or settings.classes or not table.is_numeric(label):
        return settings.objective == "regression"
    values = np.unique(table.numbers(label))
    if (values % 1 > 0).any():
        return True
    if len(values) > MOST_UNDECLARED_CLASSES:
        raise InputError(
            f"{table.path}: {label!r} holds {len(values)} different whole numbers, which may be "
            'classes or amounts. Set task.objective to "classification" or "regression".'
        )
    return False


def class_name(table: CsvFile, text: str) -> str:
    """A spreadsheet may write the class 1 as 1.0 or 1,00, and true as TRUE."""
    number = table.parse(text)
    if number is not None and abs(number) < 2**53:
        return str(int(number) if number % 1 == 0 else number)
    return text.lower() if text.lower() in ("true", "false") else text


def _classes(tables: Sequence[CsvFile], label: str) -> list[str]:
    names = {class_name(table, text) for table in tables for text in table.texts(label)[1]} - {""}
    where = f"{tables[0].path}, column {label!r}"
    if len(names) < 2:
        raise InputError(f"{where} holds one class. Add rows of the others, or set task.classes.")
    [(commonest, spellings)] = Counter(map(loose_text, names)).most_common(1)
    if spellings > 1:
        raise InputError(
            f"{where} spells {commonest!r} in {spellings} ways that differ only by case. "
            "Use one, or list the classes in task.classes if they are different."
        )
    return sorted(names, key=lambda name: (len(name) if name.isdecimal() else np.inf, name))


def _numeric_column(name: str, values: NDArray[np.float64]) -> Column:
    if not len(given := values[~np.isnan(values)]):
        return Column(name=name)
    # Rounded, so that the last digits of a sum do not depend on the machine.
    mean, scale = (float(f"{moment:.10g}") for moment in (given.mean(), given.std()))
    return Column(name=name, mean=mean, scale=scale if np.ptp(given) else 1.0)


def _feature(table: CsvFile, name: str, rows: Indices) -> Column:
    if table.is_numeric(name):
        return _numeric_column(name, table.numbers(name)[rows])
    codes, texts = table.texts(name)
    values = {loose_text(texts[code]) for code in np.unique(codes[rows])} - {""}
    if len(values) > min(MOST_CATEGORIES, max(10, len(rows) // 2)):
        raise InputError(
            f"{table.path}: the column {name!r} holds {len(values)} different texts, such as "
            f"{min(values)!r:.40}, too many for categories. Make them numbers, or add the column "
            "to task.ignore."
        )
    return Column(name=name, categories=sorted(values) or [""])


def open_table(path: Path, schema: DataSchema) -> CsvFile:
    assert schema.label
    columns = [schema.label, *schema.features]
    as_text = [schema.label.name, *(c.name for c in schema.features if c.categories)]
    return read_csv(path, [column.name for column in columns], as_text)


def read_table(path: Path, schema: DataSchema) -> tuple[NDArray[np.float32], NDArray[Any]]:
    assert schema.label
    table = open_table(path, schema)
    return table_inputs(table, schema), _targets(table, schema.label, schema.classes)


def table_inputs(table: CsvFile, schema: DataSchema) -> NDArray[np.float32]:
    """A missing number counts as the mean, and a missing category as none of them."""
    inputs = np.zeros((len(table), *schema.input_shape), np.float32)
    start = 0
    for column in schema.features:
        if column.categories:
            places = _category_places(table, column.name, column.categories)
            inputs[places >= 0, start + places[places >= 0]] = 1
        else:
            inputs[:, start] = np.nan_to_num(_standardised(table, column))
        start += column.width
    return inputs


def _standardised(table: CsvFile, column: Column) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return ((table.numbers(column.name) - column.mean) / column.scale).astype(np.float32)


def _category_places(table: CsvFile, name: str, categories: list[str]) -> Indices:
    codes, texts = table.texts(name)
    known = {category: place for place, category in enumerate(categories)}
    places: Indices = np.array([known.get(loose_text(text), -1) for text in texts])[codes]
    strange = (places < 0) & ~np.array(list(map(is_missing, texts)))[codes]
    if strange.any():
        first = int(strange.argmax())
        text = texts[codes[first]]
        cause = f"{table.place(name, first)}: the trusted data has no {text!r:.40}"
        if strange.sum() > max(len(table) / 2, 5):
            raise InputError(f"{cause}, nor most other values here. {suggest(text, categories)}")
        log.warning("%s. %d such rows count as having no value.", cause, strange.sum())
    return places


def _targets(table: CsvFile, label: Column, classes: list[str] | None) -> NDArray[Any]:
    targets: NDArray[Any]
    if classes is None:
        targets = _standardised(table, label)
        is_absent = ~np.isfinite(targets)
    else:
        codes, texts = table.texts(label.name)
        firsts = np.unique(codes, return_index=True)[1]
        names = [text if text in classes else class_name(table, text) for text in texts]
        indices = [
            class_index(name, classes, table.place(label.name, first)) if name else -1
            for name, first in zip(names, firsts, strict=True)
        ]
        targets = np.array(indices, np.int64)[codes]
        is_absent = targets < 0
    if is_absent.any():
        place = table.place(label.name, int(is_absent.argmax()))
        raise InputError(f"{place} has no value. Fill it in, or remove the row.")
    return targets
