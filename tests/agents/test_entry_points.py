import re

from support.project import REPOSITORY


def install_example_package(project):
    """Install the guide's example package plus two invalid entry points. Return the environment that enables it."""
    project.write("site/acme.py", re.search(r"```python\n# acme.py\n(.*?)```", read_agents_guide(), re.DOTALL)[1])
    project.write("site/acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    project.write(
        "site/acme-1.dist-info/entry_points.txt",
        """
        [evallanes.agents]
        echo = acme:Echo
        wrong_type = acme:MaxWords
        [evallanes.checks]
        max_words = acme:MaxWords
        missing = acme:Absent
        """,
    )
    return {"PYTHONPATH": str(project.root / "site")}


def read_agents_guide():
    return (REPOSITORY / "docs/guides/agents.md").read_text()


def test_entry_points_register_agent_and_check(project):
    project.write_suite(
        *(
            {"id": f"max_{max_words}", "prompt": "one two", "expect": [{"max_words": max_words}]}
            for max_words in (2, 1)
        ),
        candidates=[{"agent": "echo", "model": None, "price": None}],
    )
    assert project.run(env=install_example_package(project)).causes == [None, "check_failed"]


def test_invalid_entry_points_are_rejected_by_name(project):
    project.write_suite({"expect": [{"missing": 1}]}, candidates=[{"agent": "wrong_type"}])
    result = project.run(env=install_example_package(project))
    assert result.exit_code == 2
    assert "'wrong_type' is not a subclass of Agent" in result.output
    assert "'missing' cannot be imported" in result.output
