"""A plugin is called by the package that the user installed."""

import pytest

from dshlab.recorder.trace import PluginInfo, ProcessTrace


@pytest.mark.parametrize(
    ("module", "facts", "package"),
    [
        ("context-tool", {"version": "1.0.0"}, "context-tool"),
        ("@scope/tool/host", {"version": "1.0.0"}, "@scope/tool"),
        ("tool/dist/index.js", {}, "tool"),
        ("tool-source", {"version": "1.0.0", "part_of": "tool"}, "tool"),
        ("tool", {"version": "1.0.0", "part_of": "the agent preset p"}, "tool"),
        ("mine.mjs", {}, "Engine"),
        ("@deepseek-ai/dsh-compaction", {"origin": "stock"}, "Engine"),
    ],
)
def test_a_plugin_is_called_by_what_the_user_installed(module, facts, package):
    plugin = PluginInfo("key", "Engine", "row", **{"origin": "profile", "module": module} | facts)
    assert ProcessTrace(plugins=[plugin]).packages == {"key": package}
