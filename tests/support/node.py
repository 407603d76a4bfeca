"""Node.js, and the npm packages that scripts/install-ai-sdk installs."""

import shutil
from pathlib import Path

from support.coding_agents import AGENTS_BIN
from support.project import REPOSITORY, skip_if_missing

AI_SDK_PACKAGES = REPOSITORY / ".tools/ai-sdk/node_modules"


def add_node(project):
    """Put Node.js on the PATH of `project`."""
    if not (node := shutil.which("node", path=AGENTS_BIN) or shutil.which("node")):
        skip_if_missing("Node.js")
    project.env["PATH"] = f"{Path(node).parent}:{project.env['PATH']}"


def add_ai_sdk(project):
    """Make Node.js and the Vercel AI SDK available to `project`."""
    add_node(project)
    if not AI_SDK_PACKAGES.exists():
        skip_if_missing("Vercel AI SDK")
    (project.root / "node_modules").symlink_to(AI_SDK_PACKAGES)
