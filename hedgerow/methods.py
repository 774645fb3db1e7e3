"""Describing every defense and attack from its code."""

import inspect
import json
import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from client.attacks.catalog import ATTACKS
from common.config.catalog import Catalog
from edge_server.defenses.base import Defense
from edge_server.defenses.catalog import DEFENSES

_NOTE = re.compile(r"^(Paper|Departs|Weak): (.*)$", re.MULTILINE)


def describe_methods() -> dict[str, list[dict[str, Any]]]:
    return {"defenses": _describe(DEFENSES), "attacks": _describe(ATTACKS)}


def _describe(catalog: Catalog) -> list[dict[str, Any]]:
    methods = []
    for name in catalog.names():
        method = catalog.find(name)
        fields = (
            method.model_fields
            if isinstance(method, type) and issubclass(method, BaseModel)
            else {}
        )
        options = [
            {
                "name": key,
                "default": None
                if field.is_required()
                else to_jsonable_python(field.get_default(call_default_factory=True)),
                "description": field.description or "",
            }
            for key, field in fields.items()
        ]
        summary, _, rest = inspect.cleandoc(method.__doc__ or "").partition("\n\n")
        notes = {key.lower(): text for key, text in re.findall(_NOTE, rest)}
        described = {"name": name, "summary": summary.replace("\n", " "), "options": options}
        is_defense = isinstance(method, type) and issubclass(method, Defense)
        methods.append(described | notes | ({"needs": _needs(method)} if is_defense else {}))
    return methods


def _needs(method: Any) -> list[str]:
    """With its default options."""
    needs = {
        "a root set": method.needs_root,
        "to stand last": method.ends_chain,
        "to stand first": method.hides_updates,
        "Hedgerow's nodes": method.needs_link or method.hides_updates,
        "unmixed updates": method.needs_senders,
    }
    with suppress(ValueError):
        least = method().least_senders()
        needs[f"{least} updates"] = least > 1
    return [need for need, applies in needs.items() if applies]


def format_methods(methods: dict[str, list[dict[str, Any]]]) -> str:
    lines = []
    for kind, listed in methods.items():
        lines += ["", kind.capitalize()]
        for method in listed:
            lines.append(f"  {method['name']:<21} {method['summary']}")
            lines += [
                f"{'':<26}{format_option(o):<20} {o['description']}" for o in method["options"]
            ]
    return "\n".join(lines[1:])


def format_option(option: dict[str, Any]) -> str:
    if option["default"] is None or isinstance(option["default"], dict):
        return str(option["name"])
    return f"{option['name']} = {json.dumps(option['default'])}"
