CONFTEST = """
import pytest

def pytest_collection_modifyitems(items):
    items[0].add_marker(pytest.mark.xfail)
    for item in items:
        item.user_properties.append(("team", "billing"))

def pytest_runtest_logreport(report):
    fields = report.nodeid, report.when, report.outcome, report.location, report.user_properties
    print("\\nREPORT", *fields, sorted(report.keywords), hasattr(report, "wasxfail"))
"""
SETUP_HOOK = """
def pytest_runtest_setup(item):
    print("SETUP")
"""


def test_reports_are_the_same_whether_or_not_a_hook_observes_the_phases(project, provider):
    project.write_suite(project.write_dataset(4))
    provider.reply = lambda call: "no" if call.prompt == "case 3" else "ok"
    outputs = []
    for hook in ("", SETUP_HOOK):
        project.write("conftest.py", CONFTEST + hook)
        result = project.run_pytest("evals", "--eval-lane", "live", "-s")
        assert "2 passed, 1 xfailed, 1 xpassed" in result.stdout
        assert result.stdout.count("SETUP") == (4 if hook else 0)
        outputs.append(sorted(line for line in result.stdout.splitlines() if line.startswith("REPORT")))
    assert len(outputs[0]) == 12
    assert outputs[0] == outputs[1]
