import os
import signal
import subprocess

import pytest
from sandbox.scenarios.helpers import ORACLE, SHELL, make_shell_scenario
from sandbox.support import BASE_IMAGE, SleepCommands, create_docker_client
from support.project import wait_until


@pytest.fixture(params=["bwrap", "docker"])
def image_settings(request):
    if request.param == "bwrap":
        return {}
    request.getfixturevalue("docker_engine")
    return {"image": BASE_IMAGE}


def find_container_ids(sleep_commands):
    listing = subprocess.check_output(["ps", "-axo", "pid=,command="], text=True).splitlines()
    pid = next(line.split()[0] for line in listing if line.split(None, 1)[1] == sleep_commands.command)
    cgroups = subprocess.check_output(["cat", f"/proc/{pid}/cgroup"], text=True)
    return {container["Id"] for container in create_docker_client().containers() if container["Id"] in cgroups}


@pytest.mark.parametrize("termination", ["timeout", "SIGINT", "SIGKILL"])
def test_termination_leaves_no_processes_or_containers(project, image_settings, termination):
    sleep_commands = SleepCommands()
    settings = image_settings | {
        "solution": {"shell": sleep_commands.three_process_command},
        "timeout": 4 if termination == "timeout" else 600,
    }
    project.write_suite(make_shell_scenario("case", "Wait.", {"contains": "ok"}, **settings), candidates=[ORACLE])
    process = project.start("run")
    wait_until(lambda: sleep_commands.count_processes() == 3)
    container_ids = find_container_ids(sleep_commands) if image_settings else set()
    assert len(container_ids) == len(image_settings)
    if termination != "timeout":
        process.send_signal(signal.Signals[termination])
    result = project.wait_for_exit(process)
    assert result.exit_code == {"timeout": 1, "SIGINT": 130, "SIGKILL": -9}[termination]
    wait_until(lambda: sleep_commands.count_processes() == 0)
    wait_until(
        lambda: (
            not image_settings
            or container_ids.isdisjoint(container["Id"] for container in create_docker_client().containers(all=True))
        )
    )


def test_killed_sandbox_is_infra_error_and_makes_no_further_model_calls(project, provider, image_settings):
    sleep_commands = SleepCommands()
    model_call_command = """python3 -c 'import json, os, urllib.request as u
body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": "hi"}]}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)).read()'"""
    scenario = make_shell_scenario(
        "case",
        f"{model_call_command}\n{sleep_commands.command}\n{model_call_command}",
        {"contains": "ok"},
        **image_settings,
    )
    project.write_suite(scenario, candidates=[SHELL | {"model": "openai/gpt-test", "price": {"input": 1, "output": 1}}])
    process = project.start("run", "--lane", "live")
    wait_until(sleep_commands.count_processes)
    if image_settings:
        create_docker_client().kill(*find_container_ids(sleep_commands))
    else:
        children = subprocess.check_output(["ps", "-o", "pid=,comm=", "--ppid", str(process.pid)], text=True)
        (bwrap_pid,) = (int(line.split()[0]) for line in children.splitlines() if line.endswith("bwrap"))
        os.kill(bwrap_pid, signal.SIGKILL)
    assert project.wait_for_exit(process).causes == ["sandbox_broken"]
    assert len(provider.calls) == 1
