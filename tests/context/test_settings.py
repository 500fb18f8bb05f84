import pytest

import longwatch as lw


@pytest.mark.parametrize(
    "setting",
    [
        {"compact_at_tokens": 49_999},
        {"clear_thinking": 0},
        {"clear_thinking": True},
        {"clear_tool_results": True},
        {"clear_tool_results": {"trigger": 5}},
        {"clear_tool_results": {"keep": -1}},
        {"clear_tool_results": {"exclude_tools": [len]}},
        {"cache": "10m"},
        {"keep_tokens": "many"},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(lw.ConfigError, match=next(iter(setting))):
        lw.Context(**setting)
