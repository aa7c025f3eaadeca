"""What differs between the CLIs: a user's settings, the way to a model, commands and screens."""

import json
from textwrap import dedent

from tests.e2e.clis.apis import GenerateContent, Messages, Responses


def _write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


class Claude:
    name = "claude"
    api = Messages
    listed = r"meshnode: .* Connected"
    headless = ("claude", "--allowedTools", "mcp__meshnode", "Bash", "--print")
    interactive = ("claude", "--permission-mode", "default")
    ready = "for shortcuts"
    asking = "Do you want to proceed?"

    @staticmethod
    def prepare(home, projects, url):
        """Writes the settings of someone who has used it there. Returns its variables."""
        trusted = {str(project): {"hasTrustDialogAccepted": True} for project in projects}
        state = {"hasCompletedOnboarding": True, "projects": trusted}
        _write(home / ".claude.json", json.dumps(state))
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_AUTH_TOKEN": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    @staticmethod
    def run_shell(request, command):
        request.call("Bash", command=command)

    @staticmethod
    def look_for(request, tool):
        """MCP tools are offered only once the model has searched for them."""
        request.call("ToolSearch", query=f"select:mcp__meshnode__{tool}", max_results=1)


class Codex:
    name = "codex"
    api = Responses
    listed = r"meshnode .* enabled"  # the command does not connect
    headless = (
        *("codex", "exec", "--strict-config", "--skip-git-repo-check"),
        "--dangerously-bypass-hook-trust",  # only the terminal interface can ask for it
    )
    interactive = ("codex",)
    ready = "for shortcuts"
    asking = "Allow the meshnode MCP server"

    @staticmethod
    def prepare(home, projects, url):
        settings = f"""
            model = "scripted"
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false

            [model_providers.scripted]
            name = "scripted"
            base_url = "{url}/v1"
            env_key = "SCRIPTED_KEY"
        """
        trusted = "".join(f'[projects."{each}"]\ntrust_level = "trusted"\n' for each in projects)
        _write(home / ".codex" / "config.toml", dedent(settings) + trusted)
        return {"SCRIPTED_KEY": "dummy"}

    @staticmethod
    def run_shell(request, command):
        request.call("exec_command", cmd=command, yield_time_ms=30_000)

    @staticmethod
    def look_for(request, tool):
        """A server that is still starting is left out of a request. This waits for it."""
        request.call("list_mcp_resources", server="meshnode")


class Gemini:
    name = "gemini"
    api = GenerateContent
    listed = r"meshnode: .* Connected"
    headless = (
        *("gemini", "--allowed-mcp-server-names", "meshnode"),
        *("--allowed-tools", "run_shell_command", "--prompt"),
    )
    interactive = ("gemini",)
    ready = "Type your message"
    asking = "Allow execution of MCP tool"

    @staticmethod
    def prepare(home, projects, url):
        settings = {
            "model": {"name": "gemini-2.5-flash"},  # else a model is asked which one to use
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        _write(home / ".gemini" / "settings.json", json.dumps(settings))
        trusted = {str(project): "TRUST_FOLDER" for project in projects}
        _write(home / ".gemini" / "trustedFolders.json", json.dumps(trusted))
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}

    @staticmethod
    def run_shell(request, command):
        request.call("run_shell_command", command=command)

    @staticmethod
    def look_for(request, tool):
        """A server that is still starting is left out of a request. This only asks for another."""
        request.call("list_directory", dir_path=".")


VENDORS = (Claude, Codex, Gemini)
