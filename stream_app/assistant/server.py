"""The tools as a server of the Model Context Protocol."""

from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any, ParamSpec, TypeVar

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations

from stream_app.assistant import guide
from stream_app.assistant.tools import AssistantTools
from stream_app.client import ClientError
from stream_app.engine.errors import InputError, quoted

_P = ParamSpec("_P")
_T = TypeVar("_T")

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_SPENDS = ToolAnnotations(
    read_only_hint=False, destructive_hint=False, idempotent_hint=True, open_world_hint=False
)


class AssistantServer(MCPServer[None]):
    def __init__(self, tools: AssistantTools, *, check_only: bool = False) -> None:
        super().__init__(
            "stream-app",
            instructions=guide.INSTRUCTIONS,
            version=version("stream-app"),
            log_level="WARNING",
        )
        readers: list[Callable[..., object]] = [tools.list_models, tools.list_fields]
        for tool in [*readers, tools.list_features, tools.why, tools.search_ledger]:
            self.add_tool(_explaining(tool), annotations=_READS)
        self.add_tool(_explaining(tools.check), description=guide.CHECK, annotations=_SPENDS)
        if not check_only:
            propose = _explaining(tools.propose)
            self.add_tool(propose, description=guide.PROPOSE, annotations=_SPENDS)

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        """Refuse an unknown argument. The SDK would drop it, and another test would be paid for."""
        for tool in [each for each in await self.list_tools() if each.name == name]:
            known = tool.input_schema["properties"]
            if unknown := sorted(arguments.keys() - known.keys()):
                raise ToolError(f"{name} takes no {quoted(unknown[0])}, only {', '.join(known)}")
        return await super().call_tool(name, arguments, context)


def _explaining(tool: Callable[_P, _T]) -> Callable[_P, _T]:
    """Let the assistant read an expected failure. The SDK hides the text of any other."""

    @wraps(tool)
    def explained(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return tool(*args, **kwargs)
        except (ClientError, InputError) as error:
            raise ToolError(f"This call spent nothing: {error}") from error

    return explained
