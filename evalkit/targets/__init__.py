"""Ready-made targets: a model with a prompt, a shell command, an HTTP endpoint."""

from evalkit.targets.commands import shell
from evalkit.targets.prompted import chat
from evalkit.targets.web import http

__all__ = ["chat", "http", "shell"]
