import pytest
from support.network import GREETING_PORT, MockNetwork
from support.node import add_node
from support.provider import MockReply

ASK_MODEL = """
export async function askModel(content) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
    body: JSON.stringify({ model: "gpt-test", messages: [{ role: "user", content }] }),
  });
  return (await response.json()).choices[0].message.content;
}
"""
NO_MODEL = {"model": None, "price": None}


@pytest.fixture(autouse=True)
def _node(project):
    add_node(project)
    project.write("model.mjs", ASK_MODEL)


@pytest.fixture
def network(tmp_path):
    mock = MockNetwork(tmp_path)
    yield mock
    mock.close()


def build_candidate(function, **settings):
    return {"agent": "javascript", "function": function, **settings}


def test_module_formats_and_parameters(project):
    sources = {
        "default.mjs": "export default (input, context) => `ok ${context.row.n}`;",
        "common.cjs:run": "Object.assign(module.exports, { run: (input, options = { n: 1 }) => `ok ${options.n}` });",
        "src/typed.ts:agent.run": """
            import { prefix } from "./prefix.js";
            export const agent = {
              separator: " ",
              async run(input: string, { messages }: { messages: object[] }): Promise<string> {
                return prefix + this.separator + messages.length;
              },
            };
        """,
    }
    project.write("src/prefix.ts", 'export const prefix: string = "ok";')
    for function, source in sources.items():
        project.write(function.partition(":")[0], source)
    candidates = [build_candidate(name, id=f"c{index}", **NO_MODEL) for index, name in enumerate(sources)]
    project.write_suite({**project.write_dataset(1), "expect": [{"equals": "ok 1"}]}, candidates=candidates)
    result = project.run_live()
    assert result.outcomes == ["pass"] * 3, result.output


def test_results_and_failures(project):
    project.write(
        "agent.mjs",
        """
        import { execSync } from "node:child_process";
        const cases = {
          prints() {
            console.log("{}");
            execSync("echo noise; cat", { stdio: "inherit" });
            return "ok";
          },
          async *generator() { yield "o"; yield "k"; },
          bytes: () => new Response("ok").body,
          data: () => ({ status: "ok" }),
          nothing() {},
          instance: () => new (class Result { prompt = "ok" })(),
          throws() { throw new RangeError("PRIVATE"); },
          async *interrupted() { yield "ok"; throw "PRIVATE"; },
          uncaught: () => new Promise(() => setTimeout(() => null.field)),
        };
        export const run = (input) => cases[input.name]();
        """,
    )
    causes = dict.fromkeys(["prints", "generator", "bytes", "data"]) | {"nothing": "no_answer"}
    causes |= dict.fromkeys(["instance", "throws", "interrupted", "uncaught"], "agent_crashed")
    project.write_suite(
        *({"id": name, "prompt": None, "input": {"name": name}} for name in causes),
        candidates=[build_candidate("agent.mjs:run", isolation="shared", **NO_MODEL)],
    )
    assert project.run_live().causes == list(causes.values())
    assert "PRIVATE" not in project.read_report_text()
    assert 'agent.mjs", line 13' in project.run_cli("show", "throws").stdout


def test_trials_are_independent_and_reset_runs_before_each(project, provider):
    project.write(
        "agent.mjs",
        """
        import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
        import { askModel } from "./model.mjs";
        const history = [await askModel("import")];
        export const reset = () => writeFileSync("notes", "");
        export function run(input) {
          history.push(input);
          appendFileSync("notes", input);
          return askModel(`${history} ${readFileSync("notes")}`);
        }
        """,
    )
    project.write_suite(
        {"id": "single", "prompt": "a"},
        {"id": "turns", "prompt": None, "steps": [{"say": "b"}, {"say": "c"}]},
        candidates=[build_candidate("agent.mjs:run", reset="agent.mjs:reset")],
    )
    result = project.run("--record")
    assert result.outcomes == ["pass"] * 2, result.output
    assert project.run().outcomes == ["pass"] * 2
    assert sorted(call.prompt for call in provider.calls) == ["import", "ok,a a", "ok,b b", "ok,b,c bc"]


def test_shared_process_attributes_concurrent_calls_to_their_trials(project, provider):
    provider.reply = lambda call: MockReply(call.prompt, usage=(int(call.prompt.split()[1]), 1), delay=0.05)
    project.write(
        "agent.mjs", 'import { askModel } from "./model.mjs";\nexport default async (x) => askModel(await askModel(x));'
    )
    project.write_suite(
        {**project.write_dataset(6), "expect": [{"equals": "case {{ n }}"}]},
        candidates=[build_candidate("agent.mjs", isolation="shared")],
    )
    result = project.run_live()
    assert [(trial["outcome"], trial["usage"]["input"]) for trial in result.trials] == [
        ("pass", 2 * number) for number in range(1, 7)
    ]
    assert provider.peak_in_flight > 1


def test_every_client_goes_through_the_gateway(project, network):
    project.write(
        "agent.mjs",
        f"""
        import {{ execFile }} from "node:child_process";
        import {{ once }} from "node:events";
        import http from "node:http";
        import https from "node:https";
        import net from "node:net";
        import {{ text }} from "node:stream/consumers";
        import tls from "node:tls";
        import {{ promisify }} from "node:util";
        const readResponse = async (request) => text((await once(request, "response"))[0]);
        const script = "fetch('https://tools.test/child').then((response) => response.text()).then(console.log)";
        const agent = new https.Agent({{ ca: tls.rootCertificates[0] }});
        const cases = {{
          fetch: async () => (await fetch("https://tools.test/fetch")).text(),
          https: () => readResponse(https.get("https://tools.test/https", {{ agent }})),
          loopback: () => readResponse(http.get("{network.url}/loopback")),
          child: async () => (await promisify(execFile)(process.execPath, ["-e", script], {{ env: {{}} }})).stdout,
          async tcp() {{
            for await (const data of net.connect({GREETING_PORT}, "mail.test")) return `${{data}}`.replace("220", "ok");
            return "ok";
          }},
        }};
        export default (name) => cases[name]();
        """,
    )
    names = ["fetch", "https", "loopback", "child", "tcp"]
    candidates = [build_candidate("agent.mjs", isolation="shared", timeout=20, **NO_MODEL)]
    project.write_suite(*({"id": name, "prompt": name} for name in names), candidates=candidates)
    result = project.run("--record", env=network.env)
    assert result.outcomes == ["pass"] * 5, result.output
    assert sorted(request.path for request in network.requests) == ["/child", "/fetch", "/https", "/loopback"]
    assert not any("x-evallanes-token" in request.headers for request in network.requests)
    tunnel_count = len(network.tunnels)
    assert project.run(env=network.env).causes == [None] * 4 + ["connection_blocked"]
    assert (len(network.requests), len(network.tunnels)) == (4, tunnel_count)


def test_allowed_host_is_reached_offline(project, network):
    project.write("agent.mjs", "export default async (url) => (await fetch(url)).text();")
    candidate = build_candidate("agent.mjs", allow_hosts=[network.url.removeprefix("http://")], **NO_MODEL)
    project.write_suite({"prompt": network.url, "script": []}, candidates=[candidate])
    assert project.run().outcomes == ["pass"]
    assert ["x-evallanes-token" in request.headers for request in network.requests] == [False]


def test_check_reports_each_unusable_function_without_private_text(project):
    sources = {
        "imports.mjs": 'import "absent-package";',
        "syntax.ts": "let count;\nconst PRIVATE: = 1;",
        "unnamed.mjs:run": "export const other = () => 1;",
    }
    for function, source in sources.items():
        project.write(function.partition(":")[0], source)
    candidates = [build_candidate(name, id=f"c{index}") for index, name in enumerate(sources)]
    project.write_suite(candidates=[*candidates, build_candidate("syntax.ts", id="node", node="bin/absent")])
    result = project.run_cli("check", env={"CI": "true"})
    assert result.exit_code == 1
    for text in (
        "Cannot find package 'absent-package'",
        "SyntaxError at syntax.ts:2",
        "'unnamed.mjs:run' cannot be used",
        "bin/absent",
    ):
        assert text in result.output
    assert "PRIVATE" not in result.output
