"""Message lists and attachments, for `command` and `javascript` agents."""

from support.node import add_node

NO_MODEL = {"model": None, "price": None}


def test_agents_receive_message_list_and_attachments(project):
    add_node(project)
    project.write("evals/note.txt", "attached")
    project.write(
        "agent.mjs",
        """
        import { readFileSync } from "node:fs";
        export const run = (input, { attachments }) => JSON.stringify(input) + readFileSync(attachments[0]);
        """,
    )
    messages = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    expect = [{"regex": r'^\[.*"role": ?"assistant".*\]attached$'}]
    project.write_suite(
        {"prompt": None, "messages": messages, "attachments": ["note.txt"], "expect": expect},
        candidates=[
            {
                "id": "shell",
                "agent": "command",
                "command": 'cat - "$EVALLANES_ATTACHMENTS"',
                "sandbox": "none",
                **NO_MODEL,
            },
            {"id": "node", "agent": "javascript", "function": "agent.mjs:run", **NO_MODEL},
        ],
    )
    result = project.run_live()
    assert result.outcomes == ["pass"] * 2, result.output
    project.write("agent.mjs", "export const run = (input) => input;")
    result = project.run_live()
    assert (result.exit_code, "needs a second parameter, context" in result.stderr) == (2, True), result.output
