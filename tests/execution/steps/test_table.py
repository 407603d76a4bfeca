"""The example and the table of supported steps in the steps guide."""

import re

from execution.steps.scenario_builders import get_causes_by_trial, make_step_scenario
from support.coding_agents import CANDIDATES
from support.project import BIN, REPOSITORY

STEPS_GUIDE = (REPOSITORY / "docs/guides/steps.md").read_text()
STEPS = {
    "Messages": {"say": "More."},
    "Steer": {"steer": "Shorter."},
    "Permission": "deny",
    "Cancel": "cancel",
    "Restart": "restart",
}
KEEPS_SESSION = {"keeps_session": True}
URL = "http://127.0.0.1:9/"  # Never called: the lane is not live.
# Per row: the candidate, and the settings that enable its conditional cells. No program is on PATH, so none starts.
ROWS = {
    "`chat`": ({}, {"asks_before": ["work"]}),
    "`acp`: `claude-agent-acp`": (CANDIDATES["acp-claude"], None),
    "`acp`: `codex-acp`": (CANDIDATES["acp-codex"], None),
    "`acp`: `opencode acp`": (CANDIDATES["acp-opencode"], None),
    "`acp`: `pi-acp`": (CANDIDATES["acp-pi"], None),
    "`acp` with `client: acpx`": (CANDIDATES["acpx"], None),
    **{f"`{name}`": (CANDIDATES[name], None) for name in ("codex", "claude-code", "opencode", "pi")},
    "`command`": ({"agent": "command", "command": ["python", "-c", ""]}, KEEPS_SESSION),
    "`python`": ({"agent": "python", "function": "os.path:basename"}, None),
    "`javascript`, `http` with `start`": ({"agent": "javascript", "function": "agent.mjs:run"}, None),
    "`http`": ({"agent": "http", "url": URL}, {"body": {"text": "{{ prompt }}", "thread": "{{ session }}"}}),
    "`oracle`": ({"agent": "oracle"}, None),
    "`acp`": ({"agent": "acp", "command": ["python", "agent.py"]}, {"command": ["python", "agent.py", "--full"]}),
}
MINIMAL_ACP_AGENT = """
    import json, sys

    capabilities = {"agentCapabilities": {"loadSession": True}, "_meta": {"steering": {"supported": True}}}
    results = {
        "initialize": {"protocolVersion": 1, **(capabilities if sys.argv[1:] else {})},
        "session/new": {"sessionId": "s"},
        "session/prompt": {"stopReason": "end_turn"},
    }
    for request in map(json.loads, sys.stdin):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}), flush=True)
"""


def test_documented_table_matches_supported_steps(project):
    header, _, *lines = re.search(r"\| Agent \|.*?\n\n", STEPS_GUIDE, re.DOTALL)[0].strip().splitlines()
    table = {cells[0]: cells[1:] for line in [header, *lines] if (cells := line.strip("| ").split(" | "))}
    assert table.pop("Agent") == list(STEPS) and table.keys() == ROWS.keys()
    candidates, expected = [], {}
    for row_index, (row, (base_settings, condition)) in enumerate(ROWS.items()):
        for is_met in {False, condition is not None}:
            name = f"row{row_index}-{is_met}"
            candidates.append({"id": name, "sandbox": "none", **base_settings, **(condition if is_met else {})})
            for column, cell in zip(STEPS, table[row], strict=True):
                expected[column, name] = cell == "yes" or (cell != "no" and is_met)
    project.write("agent.py", MINIMAL_ACP_AGENT)
    scenarios = [
        make_step_scenario(name, [step], [{"say": "ok"}] * 2, solution={"answer": "ok"}) for name, step in STEPS.items()
    ]
    project.write_suite(*scenarios, candidates=candidates)

    result = project.run(env={"PATH": str(BIN)})

    assert {cell: cause != "step_unsupported" for cell, cause in get_causes_by_trial(result).items()} == expected


def test_documented_example_passes(project):
    project.write("evals/suite.yaml", re.search(r"```yaml\n(.*?)```", STEPS_GUIDE, re.DOTALL)[1])

    assert project.run().outcomes == ["pass"]
