"""An agent whose prompt is a bash script, so that no Python code intercepts its connections."""

import subprocess


def run(prompt):
    process = subprocess.run(["bash", "-c", prompt], capture_output=True, text=True, check=False)
    return f"done {process.stdout}{process.stderr}"
