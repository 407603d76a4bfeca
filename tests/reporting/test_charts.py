"""Each chart is exported as SVG, with its values in `aria-label`, if the run has data for it."""

from xml.etree import ElementTree

from support.provider import MockReply


def read_chart_labels(directory):
    return {path.stem: ElementTree.parse(path).getroot().get("aria-label") for path in directory.glob("charts/*.svg")}


def test_runs_and_experiments_export_charts(project, provider):
    provider.reply = lambda call: MockReply("no" if (call.body["model"], call.prompt) == ("new", "case 2") else "ok")
    candidates = [{"id": name, "model": f"openai/{name}"} for name in ("old", "new")]
    project.write_suite(project.write_dataset(4) | {"script": [{"say": "ok"}]}, candidates=candidates)

    project.run("--lane", "chaos", "--fault", "rate_limit")
    assert read_chart_labels(project.report)["faults"] == "Faults survived. old: 1 of 1; new: 1 of 1"

    project.run_live()
    project.run_live()
    charts = read_chart_labels(project.report)
    assert charts.keys() == {"pass-rate", "cost", "latency", "trend", "history"}
    assert charts["pass-rate"] == "Pass rate. old: 100% (4/4); new: 75% (3/4)"
    assert "new: 75% at $0.015 per 1,000 trials" in charts["cost"]
    assert charts["trend"] == "Pass rate by run. #2: 87.5% (7/8); #3: 87.5% (7/8)"

    project.run_cli("experiment", "--baseline", "old", "--challenger", "new", "--lane", "live")
    assert "-25" in read_chart_labels(project.report / "experiments" / "1")["difference"]
