"""The catalog says of each built-in tool exactly what its class says."""

import inspect
import json
import os
import pkgutil
from importlib import import_module

from wave_code import tools
from wave_code.core.tool import Tool, parameters
from wave_code.sdk.tool_catalog import CATALOG, ListedTool

ELSEWHERE = ["wave_code.workflows.workflow_tool", "wave_code.extensions.skills.skill_tool"]
TRAITS = [name for name, value in vars(Tool).items() if isinstance(value, bool | int | str)]
TRAITS = [name for name in TRAITS if not name.startswith("_")]


def tool_classes():
    modules = [found.name for found in pkgutil.walk_packages(tools.__path__, "wave_code.tools.")]
    for module in [*modules, *ELSEWHERE]:
        for name, kind in inspect.getmembers(import_module(module), inspect.isclass):
            if issubclass(kind, Tool) and kind.__module__ == module and hasattr(kind, "name"):
                yield f"{module.removeprefix('wave_code.')}.{name}", kind


def listing(kind):
    traits = [name for name in TRAITS if getattr(kind, name) != getattr(Tool, name)]
    attributes = {name: getattr(kind, name) for name in ("name", "description", *traits)}
    return {"attributes": attributes, "parameters": parameters(kind.args_type)}


def test_the_catalog_is_current():
    expected = {path: listing(kind) for path, kind in tool_classes()}
    if os.environ.get("UPDATE_SNAPSHOTS"):
        CATALOG.write_text(json.dumps(expected, indent=2) + "\n")
    advice = "Run: UPDATE_SNAPSHOTS=1 scripts/test tests/tools/test_catalog.py"
    assert json.loads(CATALOG.read_text()) == expected, advice


def test_a_listed_tool_passes_on_every_method():
    methods = {name for name, value in vars(Tool).items() if inspect.isfunction(value)}
    assert "run" in methods
    assert methods <= vars(ListedTool).keys()
