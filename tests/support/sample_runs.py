"""Real runs whose reports have every kind of page. Each takes a project and its provider."""

import json
import signal
from collections import Counter

from support.project import wait_until
from support.provider import HANG, MockReply, RawResponse

MARKUP = ["</script><img src=x onerror=alert(1)>", "a|b\n```", "nul\0esc\x1b", "\"q\" & 'r' {{ 7 * 7 }}", "w" * 150]
SIMILAR_NAMES = [
    *(f"claude-sonnet-4-{minor}-thinking-{effort}" for minor in range(5, 9) for effort in ("low", "medium", "high")),
    *(f"bedrock-us-anthropic-claude-sonnet-4-5-2025092{day}-v1-thinking-high-with-retrieval" for day in (8, 9)),
    "W" * 40,
]


def create_one_report(project, provider):
    project.write_suite({"id": "greet", "script": [{"say": "ok"}]})
    project.run()


def create_three_report(project, provider):
    """Two live runs, with repeats. The second breaks `refund` for two candidates, and fixes `greet` for one."""
    scenarios = [{"id": name, "prompt": name} for name in ("greet", "refund", "unsteady", "rejected")]
    candidates = [{"id": name, "model": f"openai/{name}-model"} for name in ("large", "small", "tiny")]
    project.write_suite(*scenarios, {"id": "sums", **project.write_dataset(6)}, candidates=candidates)
    project.write("reporting/report.yaml", {"title": "Support <evals>"})
    project.write("lanes/live.yaml", {"repeats": 2, "min_pass_rate": 0.95})
    for failing_keys in ({"small greet", "tiny case 4"}, {"small refund", "tiny refund", "tiny case 4"}):
        calls = Counter()

        def reply(call, failing_keys=failing_keys, calls=calls):
            key = f"{call.body['model'].removesuffix('-model')} {call.prompt}"
            calls[key] += 1
            if key == "tiny rejected":
                return RawResponse(400)
            should_fail = key in failing_keys or (key == "large unsteady" and calls[key] == 1)
            return MockReply("no" if should_fail else "ok", usage=(1200, 150))

        provider.reply = reply
        project.run_live()


def create_thirty_report(project, provider):
    """1,500 trials, so attempts have no pages, and the dataset has two."""
    scenarios = [{"id": f"scenario-{n}", "script": [{"say": "no" if n == 7 else "ok"}]} for n in range(30)]
    rows = {"id": "it's rows", **project.write_dataset(20), "script": [{"say": "{{ 'no' if n == '19' else 'ok' }}"}]}
    project.write_suite(*scenarios, rows, candidates=[{"id": f"candidate-{n}"} for n in range(30)])
    project.run()


def create_long_report(project, provider):
    """510 scenarios, so that scenarios share pages and the grid is truncated."""
    scenarios = [{"id": f"scenario-{n}", "script": [{"say": "no" if n == 500 else "ok"}]} for n in range(510)]
    project.write_suite(*scenarios, candidates=[{"id": "a"}, {"id": "b"}])
    project.run()


def create_rows_report(project, provider):
    """3 candidates by 350 rows. `a` fails the first 40 rows, which fill the grid, and `c` fails only row 300."""
    candidates = [{"id": name, "model": f"openai/{name}"} for name in "abc"]
    project.write_suite({"id": "rows", "tags": ["bulk"], **project.write_dataset(350)}, candidates=candidates)
    failing_rows = {"a": range(1, 41), "b": (), "c": (300,)}
    provider.reply = lambda call: "no" if int(call.prompt.split()[1]) in failing_rows[call.body["model"]] else "ok"
    project.run_live()


def create_fifteen_report(project, provider):
    """Long, similar names, most of them at the same cost and pass rate."""
    candidates = [
        {"id": name, "price": {"input": 1 + index // 11 * index, "output": 1}}
        for index, name in enumerate(SIMILAR_NAMES)
    ]
    project.write_suite(project.write_dataset(2), candidates=candidates)
    provider.reply = "ok"
    project.run_live()


def create_crashes_report(project, provider):
    """An agent with no error handling under two faults."""
    source = """
        import json, os, urllib.request

        def run(prompt):
            body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": prompt}]}).encode()
            headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
            request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
            return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    """
    project.write("agent.py", source)
    candidates = [{"id": "no-retries", "agent": "python", "function": "agent:run"}, {"id": "chat"}]
    project.write_suite({"script": [{"say": "ok"}]}, candidates=candidates)
    project.run("--lane", "chaos", "--fault", "rate_limit,malformed_reply")


def create_chaos_report(project, provider):
    lookup = {"name": "lookup", "description": "Look it up.", "returns": {"found": True}}
    with_tool = {"id": "with-tool", "tools": [lookup], "script": [{"call": {"lookup": {}}}, {"say": "ok"}]}
    project.write_suite({"id": "plain", "script": [{"say": "ok"}]}, with_tool, candidates=[{"id": "a"}, {"id": "b"}])
    project.run("--lane", "chaos", "--fault", "tool_error,malformed_reply")


def create_records_report(project, provider):
    """An experiment and a sampling, in a report with no run."""
    project.write_suite(
        project.write_dataset(24), candidates=[{"id": name, "model": f"openai/{name}"} for name in ("old", "new")]
    )
    provider.reply = lambda call: "no" if call.body["model"] == "new" and len(call.prompt) > 6 else "ok"
    project.run_cli("experiment", "--baseline", "old", "--challenger", "new", "--lane", "live")
    replies = [(model, "word " * n) for model in ("large", MARKUP[0]) for n in (2, 9, 12)]
    lines = [json.dumps({"model": model, "reply": reply, "latency_seconds": 1}) for model, reply in replies]
    project.run_cli("sample", project.write("calls.jsonl", "\n".join(lines)))


def create_markup_report(project, provider):
    project.write("evals/rows.yaml", [{"id": name} for name in MARKUP])
    scenarios = [{"id": name, "script": [{"say": name}]} for name in MARKUP]
    rows = {"id": "rows", "dataset": "rows.yaml", "script": [{"say": "ok"}]}
    project.write_suite(*scenarios, rows, candidates=[{"id": "<i>|\"'"}, {"id": "two  spaces\t"}], publish=["answers"])
    project.run()


def create_infra_report(project, provider):
    project.write_suite({}, {"id": "sums", **project.write_dataset(3)}, candidates=[{"id": "a"}, {"id": "b"}])
    project.run_live(env={"OPENAI_API_KEY": None})


def create_interrupted_report(project, provider):
    project.write_suite({"id": "sums", **project.write_dataset(8)})
    provider.set_reply_sequence("ok", "ok", HANG)
    process = project.start("run", "--lane", "live", "--concurrency", "1")
    wait_until(lambda: len(provider.calls) == 3)
    process.send_signal(signal.SIGINT)
    project.wait_for_exit(process)


def create_empty_report(project, provider):
    """The empty shard of a one-trial run that is split in two."""
    project.write_suite({"script": [{"say": "ok"}]})
    if project.run("--shard", "2/2").trials:
        project.run("--shard", "1/2")
