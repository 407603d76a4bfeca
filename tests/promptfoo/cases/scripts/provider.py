def call_api(prompt, options, context):
    results = {
        "data": {"output": {"text": "data", "length": 4}},
        "json": {"output": '{"text": "json"}'},
        "error": {"error": "error"},
    }
    return results.get(context["vars"]["question"], {"output": prompt + options["config"]["suffix"]})
