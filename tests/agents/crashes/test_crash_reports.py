"""With CI set, a crash publishes its type and the user's frames, and no text that could be a model's."""

import re
from xml.etree import ElementTree

from support.node import add_node

CI = {"CI": "true"}
NO_MODEL = {"model": None, "price": None}
PYTHON_AGENT = """\
import json, os, runpy, sys
from helpers import look_up
class RefundError(Exception): pass
def run(prompt):
    name, text = prompt.split()
    if name == "nested":
        look_up(text)
    if name == "chained":
        try: look_up(text)
        except KeyError as error: raise RefundError(text) from error
    if name == "group":
        try: look_up(text)
        except KeyError as error: member = error
        raise ExceptionGroup(text, [member])
    if name == "library":
        json.loads(text)
    if name == "dynamic":
        raise type(text, (RefundError,), {})(text)
    if name == "written":
        open(f"{text}.py", "w").write(f"class {text}(ValueError): pass\\nraise {text}()")
        runpy.run_path(os.path.abspath(f"{text}.py"))
    if name == "forged":
        sys.exit(f'Traceback (most recent call last):\\n  File "{text}.py", line 1\\n'
                 f'  File "{__file__}", line 424242\\n{text}Error: {text}')
    if name == "variable":
        os.environ["SHOP_URL"]
    if name == "unnamed":
        os.environ[text]
    if name == "null":
        int(os.getenv("SHOP_PORT"))
    if name == "file":
        open(os.path.join("fixtures", "orders.json"))
    if name == "path":
        open(text)
if __name__ == "__main__":
    run(input())
"""
HELPERS = "def look_up(key):\n    return {}[key]\n"
UNLISTED = "is not set: export it, and list it in the candidate's `env`"


def write_cases(project, names, candidates):
    project.write_suite(*({"id": name, "prompt": f"{name} CANARY_X"} for name in names), candidates=candidates)


def read_reasons(project, result):
    """Return the JUnit message of each trial by name, after checking that nothing published has the canary."""
    assert "CANARY" not in result.output + project.read_report_text()
    assert "424242" not in result.output + project.read_report_text()
    cases = ElementTree.parse(project.report / "junit.xml").iter("testcase")
    return {case.get("name"): case[0].get("message").split(": ", 1)[1] for case in cases}


def test_python_function_and_command(project):
    project.write("agent.py", PYTHON_AGENT)
    project.write("helpers.py", HELPERS)
    expected_reasons = {
        "nested": "KeyError at helpers.py:2, called from agent.py:7",
        "chained": "RefundError at agent.py:10; caused by KeyError at helpers.py:2, called from agent.py:9",
        "group": "ExceptionGroup at agent.py:14; caused by KeyError at helpers.py:2, called from agent.py:12",
        "library": "JSONDecodeError at agent.py:16",
        "dynamic": "RefundError at agent.py:18",
        "written": "ValueError at agent.py:21",
        "forged": "SystemExit at agent.py:23",
        "variable": f"KeyError at agent.py:26; the environment variable SHOP_URL {UNLISTED}",
        "unnamed": "KeyError at agent.py:28",
        "null": f"TypeError at agent.py:30; the environment variable SHOP_PORT {UNLISTED}",
        "file": "FileNotFoundError at agent.py:32; the file fixtures/orders.json does not exist: "
        "commit it, or create it before the run",
        "path": "FileNotFoundError at agent.py:34",
    }
    function = {"id": "function", "agent": "python", "function": "agent.py:run"}
    command = {"id": "command", "agent": "command", "command": ["python", "agent.py"], "sandbox": "none"}
    write_cases(project, expected_reasons, [function | NO_MODEL, command | NO_MODEL])
    result = project.run(env=CI)
    reasons = read_reasons(project, result)
    for name, expected in expected_reasons.items():
        assert reasons[f"{name}[function]"] == f"the agent crashed: {expected}"
        # A printed traceback has no base classes.
        if name in ("dynamic", "written"):
            expected = "an exception" + expected[expected.index(" at") :]
        expected_reason = "the agent crashed" if name == "forged" else f"the agent crashed: {expected}"
        assert re.sub(r",( called from)? agent.py:36", "", reasons[f"{name}[command]"]) == expected_reason
    frames = [{"file": "helpers.py", "line": 2}, {"file": "agent.py", "line": 7}]
    assert result.trials[0]["crash"] == {"exceptions": [{"type": "KeyError", "frames": frames}], "missing": None}
    assert expected_reasons["nested"] in result.output
    for path in [project.report / "summary.md", project.report / "index.html"]:
        assert "helpers.py:2" in path.read_text()


def test_javascript_function(project):
    add_node(project)
    project.write(
        "agent.mjs",
        """
        class RefundError extends Error {}
        const lookUp = (text) => JSON.parse(text);
        export function run(prompt) {
          const [name, text] = prompt.split(" ");
          try { lookUp(text); } catch (cause) { if (name === "chained") throw new RefundError(text, { cause }); }
          if (name === "dynamic") throw new { [text]: class extends RefundError {} }[text]();
          if (name === "variable") process.env.SHOP_URL.trim();
          throw new Error(`\\n    at run (${import.meta.filename}:1:1)`);
        }
        """,
    )
    expected_reasons = {
        "chained": "RefundError at agent.mjs:5; caused by SyntaxError at agent.mjs:2, called from agent.mjs:5",
        "dynamic": "RefundError at agent.mjs:6",
        "variable": "TypeError at agent.mjs:7; the environment variable SHOP_URL is not set: export it",
        "forged": "Error at agent.mjs:8",
    }
    candidate = {"agent": "javascript", "function": "agent.mjs:run", "env": ["SHOP_URL"]}
    write_cases(project, expected_reasons, [candidate | NO_MODEL])
    reasons = read_reasons(project, project.run(env=CI))
    assert reasons == {f"{name}[model]": f"the agent crashed: {text}" for name, text in expected_reasons.items()}


def test_import_reset_service_and_tool(project):
    project.write("helpers.py", HELPERS)
    project.write("imports.py", "import os\nimport absent_package")
    project.write(
        "shop.py", "from helpers import look_up\nrun = lambda prompt: prompt\ndef fail(*_):\n    look_up('CAN' + 'ARY')"
    )
    project.write(
        "server.py",
        """
        import http.server, os, shop, traceback
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                try: shop.fail()
                except KeyError: traceback.print_exc()
                self.send_error(500)
        http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
        """,
    )
    service = {"agent": "http", "start": ["python", "server.py"], "url": "http://127.0.0.1:{{ port }}/"}
    project.write_suite(
        {"tools": [{"name": "fail", "function": "shop.py:fail"}], "script": [{"call": "fail"}, {"say": "ok"}]},
        candidates=[
            {"id": "import", "agent": "python", "function": "imports.py:run"},
            {"id": "typo", "agent": "python", "function": "shop.py:rum"},
            {"id": "reset", "agent": "python", "function": "shop.py:run", "reset": "shop.py:fail"},
            {"id": "service", **service},
            {"id": "tool"},
        ],
    )
    crash = "KeyError at helpers.py:2, called from shop.py:4"
    assert read_reasons(project, project.run(env=CI)) == {
        "case[import]": "the agent crashed: ModuleNotFoundError at imports.py:2; "
        "the module absent_package cannot be found: add it to the project's dependencies, "
        "or set the candidate's `python` to an interpreter that has it",
        "case[typo]": "the agent crashed: AttributeError; "
        "shop.py:rum cannot be found: correct its name in the candidate",
        "case[reset]": f"the candidate's reset function failed: {crash}",
        "case[service]": f"the agent crashed: {crash}, server.py:5",
        "case[tool]": f"one of the scenario's tools failed unexpectedly: {crash}",
    }


def test_python_scenario_fixtures_and_body(project):
    project.write("evals/helpers.py", HELPERS)
    project.write("evals/candidates.yaml", [{"id": "model", "model": "openai/gpt-test"}])
    project.write("evals/conftest.py", "import os, pytest\n@pytest.fixture\ndef shop():\n    os.environ['SHOP_URL']")
    project.write(
        "evals/test_shop.py",
        """
        def test_raises(eval_agent, shop): pass
        def test_undefined(eval_agent, database): pass
        import helpers, pytest
        @pytest.mark.eval_scenario(script=[{"say": "CANARY_X"}])
        def test_helper(eval_agent):
            helpers.look_up(eval_agent.say("Hello."))
        """,
    )
    result = project.run_pytest("evals", "--eval-lane", "deterministic", env=CI)
    assert result.exit_code == 1, result.output
    raises, undefined, helper = read_reasons(project, result).values()
    assert raises.endswith("KeyError at evals/conftest.py:4; the environment variable SHOP_URL is not set: export it")
    assert "FixtureLookupError at evals/test_shop.py:2; the fixture database is not defined" in undefined
    assert "KeyError at evals/conftest.py:4" in result.output
    assert helper.endswith(": check raised KeyError at helpers.py:2, called from test_shop.py:6")


def test_check_omits_classes_and_files_created_at_run_time(project):
    add_node(project)
    project.write(
        "evals/graders.py",
        """
        import os, runpy
        def run_answer(answer):
            open(f"{answer}.py", "w").write(f"class {answer}(ValueError): pass\\nraise {answer}()")
            runpy.run_path(os.path.abspath(f"{answer}.py"))
        """,
    )
    project.write(
        "evals/checks.mjs",
        "export function check(output) {\n  throw new { [output]: class extends RangeError {} }[output]();\n}",
    )
    checks = [{"python": "graders.py:run_answer"}, {"javascript": {"function": "checks.mjs:check"}}]
    project.write_suite({"script": [{"say": "CANARY_X"}], "expect": checks})
    result = project.run(env=CI)
    assert [check["raised"] for check in result.trial["checks"]] == [
        "ValueError at graders.py:4",
        "RangeError at checks.mjs:2",
    ]
    assert "CANARY" not in result.output + project.read_report_text()


def test_node_command(project):
    add_node(project)
    project.write(
        "my agent.mjs",
        """
        import { readFileSync } from "node:fs";
        import { createRequire } from "node:module";
        const [name, text] = readFileSync(0, "utf8").trim().split(" ");
        const require = createRequire(import.meta.url);
        if (name === "module") require("absent-package");
        try { JSON.parse(text); } catch (cause) { throw new RangeError(`first line\\n${text}`, { cause }); }
        """,
    )
    command = {"agent": "command", "command": ["node", "my agent.mjs"], "sandbox": "none"}
    write_cases(project, ["module", "chained"], [command | NO_MODEL])
    assert read_reasons(project, project.run(env=CI)) == {
        "module[model]": "the agent crashed: Error at my agent.mjs:5; "
        "the module absent-package cannot be found: add it to the project's dependencies",
        "chained[model]": "the agent crashed: RangeError at my agent.mjs:6; caused by SyntaxError at my agent.mjs:6",
    }


def test_experiment_shows_frames_and_a_variable_that_only_the_candidate_names(project):
    project.write("agent.py", "import os\ndef old(prompt): return 'ok'\ndef new(prompt): os.environ['SHOP' + '_URL']")
    candidate = {"agent": "python", "env": ["SHOP_URL"]} | NO_MODEL
    project.write_suite(
        candidates=[{"id": name, "function": f"agent.py:{name}"} | candidate for name in ("old", "new")]
    )
    result = project.run_cli("experiment", "--lane=live", "--baseline=old", "--challenger=new", env=CI)
    expected = "KeyError at agent.py:3; the environment variable SHOP_URL is not set"
    assert expected in result.output
    assert expected in project.read_report_text()
