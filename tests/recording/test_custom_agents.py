"""Custom agents: which request values may differ from a recording, and `@recorded` functions."""

import re
import shutil
import subprocess
import sys

from support.project import REPOSITORY
from support.provider import MockReply, RawResponse

# These two zones are 26 hours apart, so they never share a date.
RECORD_ENV, REPLAY_ENV = {"TZ": "EARLY+12"}, {"TZ": "LATE-14", "OPENAI_API_KEY": None}
UUID_PREFIX = "0b6c1a52-5d4e-4f0a-9c1b-00000000000"
CLIENT = """
import asyncio, datetime, json, os, secrets, time, urllib.request, uuid
from evallanes import recorded

IS_SECOND_RUN = os.environ.get("IS_SECOND_RUN") == "1"
today, now = datetime.date.today(), datetime.datetime.now

def post_json(route, **body):
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + route, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

def call_model(*texts):
    messages = [{"role": "user", "content": str(text)} for text in texts]
    return post_json("/chat/completions", model="gpt-test", messages=messages)["choices"][0]["message"]["content"]

def log_side_effect(name):
    with open("effects.log", "a") as log:
        print(name, file=log)

def run(prompt):
    return globals()[prompt.split()[0]](prompt)
"""


def write_agent_suite(project, code, *, scenarios=None, **candidate):
    """Write an agent from `code`, and a suite with one scenario per function that takes `prompt`."""
    project.write("agent.py", CLIENT + code)
    names = re.findall(r"^def (\w+)\(prompt\)", code, re.MULTILINE)
    default_candidate = {"agent": "python", "function": "agent:run", "env": ["IS_SECOND_RUN"], "workers": 2}
    entries = [{"id": name, "prompt": name} | (scenarios or {}).get(name, {}) for name in names]
    project.write_suite(*entries, candidates=[default_candidate | candidate])


def get_causes_by_scenario(result):
    return {trial["scenario"]: trial["cause"] for trial in result.trials}


def read_side_effects(project):
    log = project.root / "effects.log"
    return sorted(log.read_text().split()) if log.exists() else []


def move_project(project):
    project.root = shutil.move(project.root, project.root.with_name("elsewhere"))
    project.report = project.root / ".evallanes/report"


def test_only_runtime_generated_values_may_differ_from_recording(project, provider):
    provider.reply = lambda call: f"ok {UUID_PREFIX}1 {UUID_PREFIX}2" if call.prompt == "list" else f"ok {call.prompt}"
    code = """
def same_uuids(prompt):
    first, second = uuid.uuid4(), uuid.uuid4().hex
    answer = call_model(f"{first} {second} {first}")
    return call_model(answer) if answer == f"ok {first} {second} {first}" else "wrong"
def same_dates(prompt):
    formats = "%F|%A, %B %d, %Y|%a %b %d %Y|%d/%m/%Y|%m/%d/%y|%-d %B %Y|%Y%m%d|%F (%A)".split("|")
    text = "; ".join(map(today.strftime, formats))
    return "ok" if call_model(text) == "ok " + text else "wrong"
def same_times(prompt):
    timestamps = now().isoformat(), now().astimezone(), time.ctime(), time.time(), time.time_ns()
    return call_model(*timestamps, f"{now():%I:%M %p}")
def same_minute(prompt):
    return call_model(f"{now():%F %H:%M}", f"{now():%b %e %H:%M}", now() + datetime.timedelta(days=30))
def same_root(prompt):
    return "ok" if call_model(os.getcwd() + "/notes.txt") == f"ok {os.getcwd()}/notes.txt" else "wrong"
def same_token(prompt):
    return call_model(os.environ["OPENAI_API_KEY"])
def same_fixed_date(prompt):
    day_of_recording = now(datetime.timezone(datetime.timedelta(hours=-12))).date()
    return call_model("Prices changed on", day_of_recording, today)
def same_embedding(prompt):
    return "ok" if post_json("/embeddings", model="gpt-test", input="text")["data"] else "wrong"
def same_without_embedding(prompt):
    if not IS_SECOND_RUN:
        post_json("/embeddings", model="gpt-test", input="text")
    return call_model("hello")
def stale_embedding(prompt):
    return "ok" if post_json("/embeddings", model="gpt-test", input=f"text {IS_SECOND_RUN}")["data"] else "wrong"
def stale_other_date(prompt):
    return call_model("Refunds end on", "2031-05-02" if IS_SECOND_RUN else "2031-05-01")
def stale_deadline(prompt):
    return call_model("The sale ends on 2031-05-01 " + ("18:00" if IS_SECOND_RUN else "17:00"))
def stale_constant(prompt):
    if IS_SECOND_RUN:
        return call_model("Tenant", "0b6c1a52-5d4e-4f0a-9c1b-000000000007")
    return call_model("Tenant", "0b6c1a52-5d4e-4f0a-9c1b-000000000006")
def stale_next_week(prompt):
    return call_model(today + datetime.timedelta(days=7 if IS_SECOND_RUN else 0))
def stale_date_format(prompt):
    return call_model(today.strftime("%B %d, %Y" if IS_SECOND_RUN else "%F"))
def stale_dropped_uuid(prompt):
    return call_model(uuid.uuid4() if IS_SECOND_RUN else prompt.split()[1])
def stale_other_pick(prompt):
    return call_model(call_model("list").split()[2 if IS_SECOND_RUN else 1])
def stale_mixed_uuids(prompt):
    first = uuid.uuid4()
    return call_model(first, uuid.uuid4() if IS_SECOND_RUN else first)
def stale_number(prompt):
    return call_model("Account", 1234567891 if IS_SECOND_RUN else 1234567890)
def stale_opening_hours(prompt):
    return call_model("We open at", f"{now() + datetime.timedelta(hours=3):%H}:{30 if IS_SECOND_RUN else 0:02}")
def stale_platform(prompt):
    return call_model("Platform: " + ("darwin" if IS_SECOND_RUN else "linux"))
def stale_fewer(prompt):
    return [call_model("hello") for _ in range(1 if IS_SECOND_RUN else 2)][0]
def stale_more(prompt):
    try:
        for _ in range(2 if IS_SECOND_RUN else 1):
            call_model("hello")
    finally:
        return "ok"
def stale_edited_uuid(prompt):
    return call_model(prompt)
def stale_edited_date(prompt):
    return call_model(prompt)
"""

    def write_suite_version(uuid_suffix, env):
        day = subprocess.check_output(["date", "+%F"], env={"TZ": env["TZ"]}, text=True)
        prompts = {
            "stale_dropped_uuid": f"{UUID_PREFIX}3",
            "stale_edited_uuid": f"{UUID_PREFIX}{uuid_suffix}",
            "stale_edited_date": day,
        }
        write_agent_suite(
            project, code, scenarios={name: {"prompt": f"{name} {text}"} for name, text in prompts.items()}
        )

    write_suite_version(4, RECORD_ENV)
    assert set(project.run("--record", env=RECORD_ENV).causes) == {None}
    recordings_text = "".join(path.read_text() for path in project.root.glob("evals/*.recordings/*/*"))
    assert str(project.root) not in recordings_text
    assert not re.search("evallanes-[0-9a-f]{32}", recordings_text)
    move_project(project)
    write_suite_version(5, REPLAY_ENV)
    provider.calls.clear()
    replay_result = project.run(env=REPLAY_ENV | {"IS_SECOND_RUN": "1"})
    assert get_causes_by_scenario(replay_result) == {
        name: "recording_stale" if "stale" in name else None for name in get_causes_by_scenario(replay_result)
    }
    assert not provider.calls


def test_identical_requests_replay_in_order_and_rejections_are_replayed(project, provider):
    replies = iter("AB")
    provider.reply = lambda call: {"twice": lambda: next(replies), "long": lambda: RawResponse(400)}.get(
        call.prompt, lambda: f"ok {call.prompt}"
    )()
    code = """
def twice(prompt):
    return "ok" if call_model("twice") + call_model("twice") == "AB" else "wrong"
def shuffled(prompt):
    from concurrent.futures import ThreadPoolExecutor
    texts = [f"{n} {uuid.uuid4()}" for n in sorted(range(8), reverse=IS_SECOND_RUN)]
    return "ok" if list(ThreadPoolExecutor(8).map(call_model, texts)) == [f"ok {text}" for text in texts] else "wrong"
def shortened(prompt):
    try:
        return call_model("long")
    except OSError as error:
        return call_model(error.code)
"""
    write_agent_suite(project, code)
    assert project.run("--record").causes == [None] * 3
    assert project.run(env={"IS_SECOND_RUN": "1"}).causes == [None] * 3


def test_suggested_ignore_pattern_fixes_mismatch_without_rerecording(project, provider):
    provider.reply = lambda call: "ok " + call.prompt.rpartition("_")[2]
    code = """
def traced(prompt):
    trace = secrets.token_hex(12)
    answer = call_model(f"confidential trace_{trace}")
    return call_model(answer) if answer == f"ok {trace}" else "wrong"
"""
    write_agent_suite(project, code)
    project.run("--record")
    stale_result = project.run(env={"CI": "1"})
    assert stale_result.causes == ["recording_stale"]
    assert "confidential" not in stale_result.output
    (suggested_pattern,) = re.findall(r"recording: \{ignore: \['(.*)'\]\}", stale_result.output)
    for pattern in (suggested_pattern, r"trace_\K\w+"):
        write_agent_suite(project, code, recording={"ignore": [pattern]})
        assert project.run().exit_code == 0
    write_agent_suite(project, code.replace("confidential", "public"))
    assert "ignore" not in project.run().output


FUNCTIONS = """
class DeclinedError(ValueError):
    def __init__(self, order, *, code):
        super().__init__(f"order {order} was declined")
        self.code = code

@recorded
def audit_order(order):
    log_side_effect("audit")

@recorded(ignore=["connection"])
def refund_order(connection, order, key):
    log_side_effect("refund")
    audit_order(order)
    if order == 0:
        raise DeclinedError(order, code=51)
    return {"order": order, "key": str(key), "items": (1, 2), "note": call_model("inside")}

@recorded
async def get_balance(account):
    log_side_effect("balance")
    return account * 2

def returns(prompt):
    key = uuid.uuid4()
    result = refund_order(object(), 18 if IS_SECOND_RUN else 17, key=key)
    return call_model(result) if result["key"] == str(key) else "wrong"
def raises(prompt):
    try:
        refund_order(object(), 0, "key")
    except DeclinedError as error:
        return "ok" if (str(error), error.code) == ("order 0 was declined", 51) else "wrong"
def gathers(prompt):
    async def gather_balances():
        return await asyncio.gather(get_balance(1), get_balance(2))
    return "ok" if asyncio.run(gather_balances()) == [2, 4] else "wrong"
def swallows(prompt):
    try:
        audit_order(IS_SECOND_RUN)
    finally:
        return "ok"
def omits(prompt):
    if not IS_SECOND_RUN:
        audit_order(1)
    return "ok"
"""
SINGLE_RUN_SIDE_EFFECTS = ["audit"] * 4 + ["balance"] * 2 + ["refund"] * 2


OPTIONAL_MODEL_CALL = {"expect": [{"contains": "ok"}, {"model_calls": {"at_least": 0}}]}


def test_recorded_functions_do_not_execute_during_replay(project, provider):
    names = ("returns", "raises", "gathers", "swallows", "omits")
    write_agent_suite(project, FUNCTIONS, scenarios=dict.fromkeys(names, OPTIONAL_MODEL_CALL))
    assert (project.run().causes, read_side_effects(project)) == (["recording_missing"] * 5, [])
    assert (project.run("--record").causes, read_side_effects(project)) == ([None] * 5, SINGLE_RUN_SIDE_EFFECTS)
    assert (project.run().causes, read_side_effects(project)) == ([None] * 5, SINGLE_RUN_SIDE_EFFECTS)
    assert ("5 already current" in project.run("--record").output, read_side_effects(project)) == (
        True,
        SINGLE_RUN_SIDE_EFFECTS,
    )

    changed_result = project.run(env={"IS_SECOND_RUN": "1"})
    parts = [trial["stale"] and trial["stale"]["part"] for trial in changed_result.trials]
    assert (parts, read_side_effects(project)) == (
        ["function call", None, None, "function call", "function call"],
        SINGLE_RUN_SIDE_EFFECTS,
    )
    project.run("--record", env={"IS_SECOND_RUN": "1"})
    assert read_side_effects(project) == sorted([*SINGLE_RUN_SIDE_EFFECTS, "refund", "audit", "audit"])
    assert project.run(env={"IS_SECOND_RUN": "1"}).exit_code == 0

    (project.root / "effects.log").unlink()
    assert (project.run_live().causes, read_side_effects(project)) == ([None] * 5, SINGLE_RUN_SIDE_EFFECTS)


def test_scripted_trial_records_only_function_calls(project, provider):
    code = """
@recorded
def send_payment():
    log_side_effect("pay")
def pays(prompt):
    send_payment()
    return call_model("paid")
"""
    write_agent_suite(project, code, scenarios={"pays": {"script": [{"say": "ok"}]}})
    assert (project.run().causes, read_side_effects(project)) == (["recording_missing"], [])
    assert "only function calls were recorded" in project.run("--record", env={"OPENAI_API_KEY": None}).output
    assert (project.run().causes, read_side_effects(project), provider.calls) == ([None], ["pay"], [])


def test_non_json_values_are_rejected_by_name_and_numbers_are_redacted(project, provider):
    provider.reply = MockReply("ok")
    code = """
@recorded
def fetch_value(kind):
    return {"card": 4000123412341234} if kind == "card" else object()
def argument(prompt):
    return fetch_value(object()) and "ok"
def result(prompt):
    return fetch_value("thing") and "ok"
def card(prompt):
    return call_model(fetch_value("card")["card"])
"""
    scenarios = dict.fromkeys(("argument", "result"), OPTIONAL_MODEL_CALL)
    write_agent_suite(project, code, scenarios=scenarios, recording={"redact": [r"\d{16}"]})
    result = project.run("--record")
    assert result.causes == ["agent_crashed", "agent_crashed", None]
    show_output = project.run_cli("show").output
    assert "ignore=['kind']" in show_output
    assert "its result is not JSON" in show_output
    (recording_path,) = project.root.glob("evals/*.recordings/*/*")
    assert "4000123412341234" not in recording_path.read_text()
    assert project.run("--case", "card").exit_code == 0
    assert project.run_live().causes == [None] * 3


def test_recorder_module_works_without_evallanes_installed(project, provider):
    shutil.copy(REPOSITORY / "src/evallanes/recorder.py", project.root)
    code = f"""
        import sys
        sys.path.insert(0, {str(project.root)!r})
        from recorder import recorded

        @recorded
        def run_query():
            print("called", file=open({str(project.root / "effects.log")!r}, "a"))
            return "ok"

        print(run_query())
    """
    command = [sys.executable, "-I", "-S", str(project.write("agent.py", code))]
    assert subprocess.check_output(command, env={}, text=True) == "ok\n"
    project.write_suite(OPTIONAL_MODEL_CALL, candidates=[{"agent": "command", "command": command, "sandbox": "none"}])
    assert [project.run("--record").exit_code, project.run().exit_code, read_side_effects(project)] == [
        0,
        0,
        ["called"] * 2,
    ]


def test_package_import_loads_no_other_modules():
    code = (
        "import sys; initial_modules = set(sys.modules); import evallanes; print(*set(sys.modules) - initial_modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "evallanes\n"
