"""Generates the module of a candidate that needs code: a custom provider, a prompt function or a response transform."""

import json
import os
import pprint
import re
import shlex
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from evallanes.agents.source_files import CODE_SUFFIXES, SourceFiles
from evallanes.gateway.providers import AWS_CREDENTIAL_VARIABLES, KEY_VARIABLES, PROVIDERS
from evallanes.promptfoo.context import FILE_PREFIX, ImportContext, is_script_reference, split_function_reference
from evallanes.promptfoo.credentials import ENVIRONMENT_REFERENCE
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.http_provider import ADAPTER_TAG, is_http_provider
from evallanes.promptfoo.nunjucks import MARKUP
from evallanes.promptfoo.prompts import ImportedPrompt
from evallanes.promptfoo.provider_entries import FIXED_OUTPUT_ID, ProviderEntry

_VARIABLE_USE = re.compile(
    r"""(?:process\.env(?:\.|\[["'])|(?:environ(?:\.get\(|\[)|getenv\()\s*["'])([A-Z][A-Z\d_]+)"""
)
_TEST_MEMBER_USE = re.compile(r"""\b(?:context|ctx)(?:\??\.(?:get\()?|\[)["']?test\b""")
_SIMPLE_PATH = re.compile(r"\{\{\s*[\w.]+\s*\}\}")
_MODEL_NAME = re.compile(r"""["'](?:\w+[/:])?((gpt-\d|o[134]\b|claude-[a-z\d]|gemini-\d)[\w.-]*)["']""")
_MODEL_PROVIDERS = {"gp": "openai", "cl": "anthropic", "ge": "gemini"}
# evallanes sets these itself.
_MANAGED_VARIABLES = {
    *KEY_VARIABLES,
    *AWS_CREDENTIAL_VARIABLES,
    *(name for provider in PROVIDERS.values() for name in provider.url_variables),
    *("PATH", "HOME", "PWD", "TMPDIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "OPENAI_API_BASE", "NODE_OPTIONS"),
}


class AdapterModule:
    """The generated module that runs `prompt` with the provider `entry`. Its methods raise `UntranslatableError`."""

    def __init__(self, entry: ProviderEntry, prompt: ImportedPrompt, context: ImportContext) -> None:
        self._entry, self._prompt, self._context = entry, prompt, context
        self._imports: list[str] = []
        self._user_files: list[Path] = []
        self._settings_text = ""

    def build_custom_candidate(self, name: str) -> dict[str, Any]:
        """Write the module `name` for an `echo`, `exec`, Python or JavaScript provider, and return its settings."""
        entry, context = self._entry, self._context
        if entry.id in ("echo", FIXED_OUTPUT_ID):
            kind = "echo" if entry.id == "echo" else "fixed"
            uses_javascript = self._prompt.is_built_by_adapter or context.adapter_needs.variable_transform
            return self._write_module(name, f"create{kind.title()}Provider()" if uses_javascript else f"call_{kind}")
        options: dict[str, Any] = {"id": entry.id, "config": self._protect_secrets(entry.config)}
        directory = context.output_files.get_relative_path(context.config_path.parent)
        if entry.id.startswith("exec:"):
            try:
                command = shlex.split(entry.id.removeprefix("exec:"))
            except ValueError:
                raise UntranslatableError(entry.location, "the command has an unclosed quote", "Close it.") from None
            self._user_files += filter(os.path.isfile, (context.config_path.parent / part for part in command))
            options["id"] = "exec"
            command = [
                self._protect_secrets(part, option if option.startswith("--") else "")
                for option, part in pairwise(["", *command])
            ]
            # A file's path from this directory lets evallanes find the agent's sources.
            names = map(context.output_files.get_relative_path, self._user_files)
            self._imports += (f"// Runs {json.dumps(name)}." for name in names)
            arguments = ", ".join(map(_format_javascript, (command, directory, options)))
            settings = self._write_module(name, f"createCommandProvider({arguments})")
        else:
            reference, function = split_function_reference(entry.id.removeprefix("python:"))
            self._user_files.append(path := context.resolve_path(reference, entry.location))
            relative_path = context.output_files.get_relative_path(path)
            options["config"]["basePath"] = context.project.get_text_file(context.config_path.parent).name
            if path.suffix == ".py":
                formatted_options = pprint.pformat(options, sort_dicts=False, width=100, indent=4, expand=True)
                call = f"load_provider({relative_path!r}, {function or 'call_api'!r}, {formatted_options})"
            else:
                call = f"loadProvider({self._import_export(path, function)}, {_format_javascript(options)})"
            settings = self._write_module(name, call)
        if _TEST_MEMBER_USE.search(self._read_sources()):
            message = "this provider's code reads `context.test`, which has only `vars`"
            context.findings.add_difference(entry.location, message, "Move the data to the tests' variables.")
        return self._infer_model() | settings

    def build_http_candidate(self, name: str, config: dict[str, Any]) -> dict[str, Any]:
        """Write the module `name` for the HTTP provider `config`, and return its settings."""
        settings, functions = dict(config), []
        for key in ("transformRequest", "transformResponse", "validateStatus"):
            if isinstance(value := settings.get(key), str) and value.startswith(FILE_PREFIX):
                reference, function = split_function_reference(settings.pop(key))
                path = self._context.resolve_path(reference, self._entry.location)
                functions.append(f"{key}: {self._import_export(path, function)}")
        arguments = [_format_javascript(self._protect_secrets(settings))]
        arguments += [f"{{ {', '.join(functions)} }}"] if functions else []
        return self._write_module(name, f"createHttpProvider({', '.join(arguments)})")

    def build_model_candidate(self, name: str, api: str, model: str, *, is_structured: bool) -> dict[str, Any]:
        """Write the module `name`, which calls `model` over `api`, and return its settings."""
        if api == "converse":
            message = "tools, prompt functions and scripts that need an adapter cannot be combined with Bedrock"
            raise UntranslatableError(self._entry.location, message, "Call the model from your own agent.")
        arguments = ", ".join(map(json.dumps, [api, model, *([True] if is_structured else [])]))
        return self._write_module(name, f"createModelProvider({arguments})")

    def _import_export(self, path: Path, name: str | None) -> str:
        """Import the JavaScript file `path`, and return the expression for its export `name`."""
        alias, specifier = f"module{len(self._imports) + 1}", self._context.output_files.get_relative_path(path)
        specifier = specifier if specifier.startswith("../") else f"./{specifier}"
        self._imports.append(f"import * as {alias} from {json.dumps(re.sub('[%#?]', _escape_character, specifier))};")
        return f"adapter.findExport({alias}{f', {json.dumps(name)}' if name else ''})"

    def _protect_secrets(self, value: Any, name: str = "") -> Any:
        entry, context = self._entry, self._context
        if isinstance(value, dict):
            return {key: self._protect_secrets(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._protect_secrets(item, name) for item in value]
        if isinstance(value, str):
            value = context.credentials.replace_secrets(name, value, entry.location, entry.variable_prefix)
            value = context.substitute_environment(value, entry.location)
            self._settings_text += f"\n{json.dumps(value)}"
        return value

    def _write_module(self, name: str, provider: str) -> dict[str, Any]:
        files, stem = self._context.output_files, "agent_" + re.sub(r"\W", "_", name, flags=re.ASCII)
        while files.texts.keys() & {f"{stem}.py", f"{stem}.mjs"}:
            stem += "_"
        environment = self._context.templates.environment | self._entry.environment
        environment = {key: value for key, value in environment.items() if key not in _MANAGED_VARIABLES}
        is_python = provider.startswith(("load_", "call_"))
        options = self._list_agent_options(is_python=is_python)
        if is_python:
            keywords = "".join(f"    {key}={source},\n" for key, source in options.items())
            lines = [
                "import promptfoo_provider as adapter\n",
                *([f"adapter.set_default_variables({environment!r})"] if environment else []),
                f"provider = adapter.{provider}",
                f"run = adapter.create_agent({f'\n    provider,\n{keywords}' if keywords else 'provider'})",
            ]
            files.add_adapter("promptfoo_provider.py")
            settings = {"agent": "python", "function": files.add_file(f"{stem}.py", "\n".join(lines) + "\n") + ":run"}
        else:
            members = "".join(f"  {to_camel(key)}: {source},\n" for key, source in options.items())
            lines = [
                'import * as adapter from "./promptfoo_provider.mjs";',
                *self._imports,
                *([f"\nadapter.setDefaultVariables({_format_javascript(environment)});"] if environment else []),
                f"\nconst provider = adapter.{provider};",
                f"export const run = adapter.createAgent(provider{members and f', {{\n{members}}}'});",
            ]
            files.add_adapter("promptfoo_provider.mjs")
            name = files.add_file(f"{stem}.mjs", "\n".join(lines) + "\n")
            settings = {"agent": "javascript", "function": f"{name}:run"}
            # Only the user's own provider can keep state between trials. The others do not need a process each.
            settings |= {} if provider.startswith("loadProvider") else {"isolation": "shared"}
        names = {match["name"] for match in ENVIRONMENT_REFERENCE.finditer(self._settings_text)}
        names = {*names, *_VARIABLE_USE.findall(self._read_sources())} - _MANAGED_VARIABLES
        return settings | ({"env": sorted(names)} if names else {})

    def _list_agent_options(self, *, is_python: bool) -> dict[str, str]:
        """Return the source of each option of the adapter's `create_agent`."""
        entry, prompt, needs = self._entry, self._prompt, self._context.adapter_needs
        format_data = repr if is_python else json.dumps
        format_function = self._format_python_function if is_python else self._format_javascript_function
        options = {}
        if prompt.function:
            # A URL or a command may contain a credential.
            provider = {"id": "http" if is_http_provider(entry) else re.sub(r"(?s)^exec:.*", "exec", entry.id)}
            provider |= {"label": entry.label} if entry.label else {}
            options["build_prompt"] = format_function(*prompt.function)
            config = self._protect_secrets(prompt.config)
            options["prompt_context"] = format_data({"provider": provider, "config": config})
        if needs.variable_scripts or prompt.reads_computed_variables:
            options["template"] = format_data(prompt.text)
        if prompt.reads_computed_variables:
            supported_tag = _SIMPLE_PATH if is_python else ADAPTER_TAG
            if MARKUP.search(supported_tag.sub("", prompt.text)) or prompt.text.lstrip().startswith("- role:"):
                message = "a prompt that reads computed variables has a loop or an expression, or is YAML text"
                raise UntranslatableError(prompt.location, message, "Build it in a prompt function.")
            options["renders_template"] = format_data(True)
        if needs.variable_transform:
            options["transform_vars"] = format_function(*needs.variable_transform)
        if needs.variable_scripts:
            members = (
                f"{format_data(reference)}: {format_function(path, 'get_var' if path.suffix == '.py' else None)}"
                for reference, path in needs.variable_scripts.items()
            )
            options["variable_scripts"] = f"{{{', '.join(members)}}}"
        return options | ({"response_keys": format_data(sorted(needs.response_keys))} if needs.response_keys else {})

    def _format_python_function(self, path: Path, name: str | None) -> str:
        files = self._context.output_files
        self._user_files += filter(Path.is_file, [path])
        if path.suffix != ".py":
            files.add_adapter("promptfoo_provider.mjs")
            message = "this provider's Python agent calls JavaScript code"
            self._context.findings.add_difference(self._entry.location, message, "Put Node.js on PATH, in CI too.")
        return f"adapter.load_function({files.get_relative_path(path)!r}, {name!r})"

    def _format_javascript_function(self, path: Path, name: str | None) -> str:
        files = self._context.output_files
        self._user_files += filter(Path.is_file, [path])
        if path.suffix != ".py":
            return self._import_export(path, name)
        files.add_adapter("promptfoo_provider.py")
        return f"adapter.createPythonFunction({json.dumps(files.get_relative_path(path))}, {json.dumps(name)})"

    def _read_sources(self) -> str:
        project = self._context.project
        paths = SourceFiles(project, self._user_files, [project.root, project.root / "src"]).files
        paths = {path for path in paths if path.suffix in CODE_SUFFIXES and path.stat().st_size < 2**20}
        ordered_paths = sorted(paths, key=lambda path: (path not in self._user_files, path))
        return "\n".join(path.read_text(errors="replace") for path in ordered_paths)

    def _infer_model(self) -> dict[str, Any]:
        """The gateway rejects a model call of a candidate that has no `model`."""
        location, findings = self._entry.location, self._context.findings
        if not (match := _MODEL_NAME.search(self._settings_text + self._read_sources())):
            message = "no model's name was found in this provider's code"
            findings.add_difference(location, message, "If it calls a model, set the candidate's `model`.")
            return {}
        model = f"{_MODEL_PROVIDERS.get(match[2][:2], 'openai')}/{match[1]}"
        message = f"this provider's code names {model}, so a trial that calls no model fails"
        findings.add_difference(location, message, "Correct or remove the candidate's `model` if that is wrong.")
        return {"model": model}


def is_custom_provider(entry: ProviderEntry) -> bool:
    """Return whether `entry` is `echo`, a fixed output, a command, or Python or JavaScript code."""
    return entry.id in ("echo", FIXED_OUTPUT_ID) or entry.id.startswith("exec:") or is_script_reference(entry.id)


def _format_javascript(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2 if isinstance(value, dict) else None)


def _escape_character(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"
